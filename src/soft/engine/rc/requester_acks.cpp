// What the requester does with ACKs, NAKs, responses and timeouts.
#include <endian.h>

#include "rules/rules.hpp"
#include "soft/engine/efa_network.hpp"
#include "soft/engine/rc/requester.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint8_t rnr_retry_for_ever = 7;
// With no count to run down, the timer is only a backstop: the responder says when a receive is posted.
constexpr Time rnr_backstop = 100 * millisecond;
constexpr Time stalled_peer_interval = 100 * millisecond;

}  // namespace

// The fast path takes the commonest ACK: that of the only request in the send queue, with nothing else to do.
bool Requester::completes_fast(const Header& header) const noexcept {
  return header.type == PacketType::acknowledge && Syndrome{header.key} == Syndrome::ack &&
         header.psn == next_psn_ && can_send_fast() && responses_awaited_ == 0 &&
         sending_ == sends_.posted() && sends_.completed() + 1 == sending_ && sends_.front().is_plain() &&
         !qp_.counters().any() && !qp_.send_cq()->is_full();
}

void Requester::receive(const Packet& packet) noexcept {
  if (!completes_fast(packet.header)) {
    return packet.header.type == PacketType::read_response ? receive_read_response(packet)
                                                           : receive_general(packet);
  }
  note_progress();
  const SendRequest& request = sends_.pop();
  if (!request.has(IBV_SEND_SIGNALED)) return;
  Cq& cq = *qp_.send_cq();
  sends_.prepare_completion(cq) = {.wr_id = request.id,
                                   .opcode = static_cast<ibv_wc_opcode>(request.info().completion),
                                   .byte_len = request.length,
                                   .qp_num = qp_.number()};
  cq.publish(false);
}

// The fast path takes the whole response to the oldest request, if that is a short read into one SGE.
[[gnu::flatten]] void Requester::receive_read_response(const Packet& packet) noexcept {
  const Header& header = packet.header;
  if (!can_send_fast() || !has_outstanding()) return receive_general(packet);
  SendRequest& request = sends_.front();
  const bool is_whole = request.opcode == IBV_WR_RDMA_READ && request.status == IBV_WC_SUCCESS &&
                        request.count == 1 && header.psn == request.first_psn &&
                        (header.offset | response_offset_) == 0 && header.length == request.length &&
                        packet.remote == nullptr && qp_.send_check() == nullptr;
  const Extent to =
      is_whole ? qp_.memory_access().local(request.entries().front(), IBV_ACCESS_LOCAL_WRITE) : Extent{};
  if (!to || to.mapping != nullptr) return receive_general(packet);

  copy_in(to, packet.payload, nullptr);
  qp_.traffic().count_received(request.psn_count, header.length);
  note_progress();
  complete_front();
  complete_unacknowledged();
  if (sending_ != sends_.posted() && may_send()) qp_.queue_transmit();
}

void Requester::receive_general(const Packet& packet) noexcept {
  if (!qp_.is_reliable() || !has_outstanding()) return;
  if (packet.header.type == PacketType::acknowledge) {
    on_ack_or_nak(packet.header);
  } else {
    on_response(packet);
  }
  if (sending_ != sends_.posted() && may_send()) qp_.queue_transmit();
}

// Most of a stream's requests are unsignaled, and need only be counted. The latest that was sent is left to
// `complete_front`, since it may end a draining.
void Requester::pass_unreported(std::uint32_t psn) noexcept {
  std::uint32_t position = sends_.completed();
  for (; sending_ - position > 1; ++position) {
    const SendRequest& request = sends_.at(position);
    if (request.is_reported() || request.has_response() || request.status != IBV_WC_SUCCESS ||
        psn_distance(request.first_psn, psn) < request.psn_count) {
      break;
    }
  }
  if (position == sends_.completed()) return;
  sends_.pop_unreported(position);
  note_progress();
}

// Completes the requests that end before `psn`. True if `psn` then lies in the oldest one.
bool Requester::complete_up_to(std::uint32_t psn) noexcept {
  const std::uint32_t oldest = sends_.front().first_psn;
  if (psn_distance(oldest, psn) > psn_distance(oldest, next_psn_)) return false;
  if (!qp_.counters().any()) pass_unreported(psn);
  while (has_outstanding()) {
    const SendRequest& request = sends_.front();
    if (request.status != IBV_WC_SUCCESS) {
      fail_front(request.status);
      return false;
    }
    if (psn_distance(request.first_psn, psn) < request.psn_count) return true;
    // Its response was lost. The timer asks for it again.
    if (request.has_response()) return false;
    note_progress();
    complete_front();
  }
  return false;
}

void Requester::on_ack_or_nak(const Header& header) noexcept {
  if (Syndrome{header.key} == Syndrome::repeat_all) return rewind(sends_.front().first_psn);
  if (!complete_up_to(header.psn)) return;
  if (rnr_ == Rnr::probe_sent) rnr_ = Rnr::none;
  switch (static_cast<Syndrome>(header.key)) {
    case Syndrome::ack: break;
    case Syndrome::rnr_nak: on_rnr_nak(header); break;
    case Syndrome::receive_posted: rnr_ = Rnr::none; break;
    case Syndrome::sequence_error:
      ++qp_.traffic().sequence_naks_received;
      // Getting further into a long message is progress too.
      if (std::exchange(last_gap_, header.psn) != header.psn && header.psn != sends_.front().first_psn)
        note_progress();
      retry(header.psn);
      break;
    case Syndrome::resend: rewind(header.psn); break;
    case Syndrome::invalid_request: fail_front(IBV_WC_REM_INV_REQ_ERR); break;
    case Syndrome::access_error: fail_front(IBV_WC_REM_ACCESS_ERR); break;
    case Syndrome::operation_error: fail_front(IBV_WC_REM_OP_ERR); break;
    default:
      fail_front(Syndrome{header.key} == efa_network::no_such_qp ? IBV_WC_REM_INV_RD_REQ_ERR
                                                                 : IBV_WC_BAD_RESP_ERR);
  }
}

void Requester::on_response(const Packet& packet) noexcept {
  const Header& header = packet.header;
  if (!complete_up_to(header.psn)) return;
  SendRequest& request = sends_.front();
  const bool is_atomic = header.type == PacketType::atomic_response;
  if (header.type != request.info().response) return fail_front(IBV_WC_BAD_RESP_ERR);
  if (header.offset != response_offset_) return;
  if (QueueCheck* check = qp_.send_check()) [[unlikely]] {
    check->on_response(header.immediate);
  }

  // Only mlx5 has atomics on 4 bytes. UCX takes their results as big-endian, and those of 8 bytes as the
  // host's.
  const std::uint32_t short_word = htobe32(static_cast<std::uint32_t>(header.address));
  Bytes data = is_atomic ? std::as_bytes(std::span(&header.address, 1)) : packet.payload;
  if (is_atomic && request.length == sizeof short_word) data = std::as_bytes(std::span(&short_word, 1));
  if (data.size() > request.length - response_offset_) return fail_front(IBV_WC_BAD_RESP_ERR);
  if (!request.list(qp_.memory_access()).scatter(response_offset_, data, packet.remote)) {
    return packet.is_lost() ? rewind(header.psn) : fail_front(IBV_WC_LOC_PROT_ERR);
  }
  const auto length = static_cast<std::uint32_t>(data.size());
  response_offset_ += length;
  qp_.traffic().count_received(psn_count(length, qp_.attributes().path_mtu), packet.payload.size());
  note_progress();
  if (response_offset_ != request.length) return;
  complete_front();
  complete_unacknowledged();
}

void Requester::on_rnr_nak(const Header& header) noexcept {
  ++qp_.traffic().rnr_naks_received;
  retries_left_ = qp_.attributes().retry_cnt;
  // An early attempt, made because the responder announced a receive, costs no retry.
  if (!rnr_deadline_) {
    const Time now = qp_.engine().now();
    const Time delay = rules::rnr_delay_ns(header.immediate & 31);
    if (qp_.attributes().rnr_retry == rnr_retry_for_ever) {
      const Time deadline = now + std::max(delay, header.has(Header::will_notify) ? rnr_backstop : 0);
      rnr_deadline_ = qp_.scheduler().pace_rnr_retry(deadline, now, qp_.engine().qps().count());
    } else if (rnr_retries_left_-- == 0) {
      return fail_front(IBV_WC_RNR_RETRY_EXC_ERR);
    } else {
      rnr_deadline_ = now + delay;
    }
  }
  rewind(header.psn);
  rnr_ = Rnr::waiting;
  qp_.scheduler().start_timer(*this);
}

// `psn` lies in the oldest request.
void Requester::rewind(std::uint32_t psn) noexcept {
  const SendRequest& request = sends_.front();
  sending_ = sends_.completed();
  send_offset_ = request.has_response()
                     ? response_offset_
                     : psn_distance(request.first_psn, psn) << mtu_shift(qp_.attributes().path_mtu);
}

void Requester::retry(std::uint32_t psn) noexcept {
  if (retries_left_-- == 0) return fail_front(IBV_WC_RETRY_EXC_ERR);
  if (rnr_ == Rnr::probe_sent) rnr_ = Rnr::none;
  // The connection may be what was lost.
  if (dynamic_) dynamic_->must_connect = true;
  rewind(psn);
  active_since_tick_ = true;
  qp_.queue_transmit();
}

// A peer that lives but has not read our packets, at a breakpoint say, has lost none of them.
bool Requester::is_peer_behind() const noexcept {
  return qp_.transmit_hook.linked() ||
         qp_.existing_path().is_peer_behind(qp_.attributes().dest_qp_num, path_position_,
                                            responses_awaited_ != 0);
}

std::optional<Time> Requester::on_tick(Time now) noexcept {
  if (!has_outstanding()) return std::nullopt;
  if (rnr_ == Rnr::waiting) {
    if (now < *rnr_deadline_) return rnr_deadline_;
    rnr_deadline_.reset();
    rnr_ = Rnr::probing;
    active_since_tick_ = true;
    qp_.queue_transmit();
  }

  const Time timeout = rules::ack_timeout_ns(qp_.attributes().timeout);
  if (timeout == 0) return std::nullopt;
  if (std::exchange(active_since_tick_, false)) {
    ack_deadline_ = now + timeout;
    overdue_ = false;
  }
  if (now < ack_deadline_) return ack_deadline_;
  if (is_peer_behind()) {
    overdue_ = false;
    return ack_deadline_ = now + stalled_peer_interval;
  }
  // The peer may have read the packet just now, so its ACK gets one more tick to arrive.
  if (!std::exchange(overdue_, true)) return now;
  ++qp_.traffic().ack_timeouts;
  retry(sends_.front().first_psn);
  return now;
}

}  // namespace verbsmith::soft
