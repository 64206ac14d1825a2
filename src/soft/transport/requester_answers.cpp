// What the requester does with acknowledgements, refusals, responses and silence.
#include "rules/rules.hpp"
#include "soft/transport/requester.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint8_t rnr_retry_for_ever = 7;
// With no count to run down, the timer is only a backstop: the responder says when it is ready.
constexpr Time rnr_backstop = 100 * millisecond;
constexpr Time pause_between_looks = 100 * millisecond;

// A NIC's endless RNR retries cost the host nothing. Ours cost CPU time, so those of all QPs together keep
// this far apart.
Time paced(Time deadline, Time now) noexcept {
  constexpr Time spacing = 200 * microsecond;
  static Time queue_end = 0;
  // A retry that a posted receive made needless has kept its place, so the queue needs a bound.
  const Time longest = spacing * Node::get().endpoints().count();
  queue_end = std::clamp(queue_end + spacing, now, now + longest);
  return std::max(deadline, queue_end);
}

}  // namespace

void Requester::receive(const Packet& packet) noexcept {
  if (!has_outstanding()) return;
  if (packet.header.operation == Operation::answer) {
    on_answer(packet.header);
  } else {
    on_response(packet);
  }
  if (sending_ != sends_.posted && !awaiting_receive_) Node::get().queue_transmit(qp_);
}

void Requester::note_progress() noexcept {
  retries_left_ = qp_.attributes.retry_cnt;
  rnr_retries_left_ = qp_.attributes.rnr_retry;
  rnr_deadline_.reset();
  awaiting_receive_ = false;
  active_since_tick_ = true;
}

// Most of a stream's requests are unsignaled, and need only be counted. The latest that was sent is left to
// `complete_front`, since it may end a draining.
void Requester::pass_unreported(std::uint32_t psn) noexcept {
  std::uint32_t position = sends_.completed;
  for (; sending_ - position > 1; ++position) {
    const SendRequest& request = sends_.at(position);
    if (request.is_reported() || request.awaits_response() || request.status != IBV_WC_SUCCESS ||
        psn_distance(request.first_psn, psn) < request.psn_count) {
      break;
    }
  }
  if (position == sends_.completed) return;
  sends_.unreported += position - std::exchange(sends_.completed, position);
  note_progress();
}

// Completes the requests that end before `psn`. True if `psn` then lies in the oldest one.
bool Requester::acknowledge(std::uint32_t psn) noexcept {
  const std::uint32_t oldest = sends_.front().first_psn;
  if (psn_distance(oldest, psn) > psn_distance(oldest, next_psn_)) return false;
  if (!qp_.counters.any()) pass_unreported(psn);
  while (has_outstanding()) {
    const SendRequest& request = sends_.front();
    if (request.status != IBV_WC_SUCCESS) {
      fail_front(request.status);
      return false;
    }
    if (psn_distance(request.first_psn, psn) < request.psn_count) return true;
    // Its response was lost. The timer asks for it again.
    if (request.awaits_response()) return false;
    note_progress();
    complete_front();
  }
  return false;
}

void Requester::on_answer(const Header& header) noexcept {
  if (!acknowledge(header.psn)) return;
  switch (static_cast<Answer>(header.key)) {
    case Answer::acknowledged: break;
    case Answer::not_ready: on_not_ready(header); break;
    case Answer::ready: awaiting_receive_ = false; break;
    case Answer::out_of_sequence:
      // Getting further into a long message is progress too.
      if (std::exchange(last_gap_, header.psn) != header.psn && header.psn != sends_.front().first_psn)
        note_progress();
      retry(header.psn);
      break;
    case Answer::send_again: rewind(header.psn); break;
    case Answer::invalid_request: fail_front(IBV_WC_REM_INV_REQ_ERR); break;
    case Answer::access_error: fail_front(IBV_WC_REM_ACCESS_ERR); break;
    case Answer::operation_error: fail_front(IBV_WC_REM_OP_ERR); break;
    default: fail_front(IBV_WC_BAD_RESP_ERR);
  }
}

void Requester::on_response(const Packet& packet) noexcept {
  const Header& header = packet.header;
  if (!acknowledge(header.psn)) return;
  SendRequest& request = sends_.front();
  const bool is_atomic = header.operation == Operation::atomic_response;
  if (!request.awaits_response() || request.is_atomic() != is_atomic) return fail_front(IBV_WC_BAD_RESP_ERR);
  if (header.offset != response_offset_) return;

  const Bytes data = is_atomic ? std::as_bytes(std::span(&header.address, 1)) : packet.payload;
  if (data.size() > request.length - response_offset_) return fail_front(IBV_WC_BAD_RESP_ERR);
  if (!request.list(qp_.protection).scatter(response_offset_, data, packet.loan)) {
    return packet.is_lost() ? rewind(header.psn) : fail_front(IBV_WC_LOC_PROT_ERR);
  }
  response_offset_ += static_cast<std::uint32_t>(data.size());
  note_progress();
  if (response_offset_ != request.length) return;
  complete_front();
  complete_unacknowledged();
}

void Requester::on_not_ready(const Header& header) noexcept {
  retries_left_ = qp_.attributes.retry_cnt;
  // An early attempt, made because the responder said it was ready, costs no retry.
  if (!rnr_deadline_) {
    const Time now = read_clock();
    const Time delay = rules::rnr_delay_ns(header.immediate & 31);
    if (qp_.attributes.rnr_retry == rnr_retry_for_ever) {
      const bool will_tell = (header.flags & Header::will_tell) != 0;
      rnr_deadline_ = paced(now + std::max(delay, will_tell ? rnr_backstop : 0), now);
    } else if (rnr_retries_left_-- == 0) {
      return fail_front(IBV_WC_RNR_RETRY_EXC_ERR);
    } else {
      rnr_deadline_ = now + delay;
    }
  }
  rewind(header.psn);
  awaiting_receive_ = true;
  Node::get().start_timer(*this);
}

// `psn` lies in the oldest request.
void Requester::rewind(std::uint32_t psn) noexcept {
  const SendRequest& request = sends_.front();
  sending_ = sends_.completed;
  send_offset_ = request.awaits_response()
                     ? response_offset_
                     : psn_distance(request.first_psn, psn) << mtu_shift(qp_.attributes.path_mtu);
}

void Requester::retry(std::uint32_t psn) noexcept {
  if (retries_left_-- == 0) return fail_front(IBV_WC_RETRY_EXC_ERR);
  rewind(psn);
  active_since_tick_ = true;
  Node::get().queue_transmit(qp_);
}

// A peer that lives but has not read our packets, at a breakpoint say, has lost none of them.
bool Requester::peer_is_behind() const noexcept {
  const Disturbance* faults = Node::get().disturbance();
  if (faults != nullptr && faults->awaits_receiver(qp_.attributes.dest_qp_num)) return true;
  const Link* link = Node::get().existing_link(qp_.attributes.dest_qp_num);
  return link != nullptr && (link->has_unread(link_position_) || qp_.transmit_hook.linked() ||
                             (responses_awaited_ != 0 && link->peer_is_congested()));
}

std::optional<Time> Requester::on_tick(Time now) noexcept {
  if (!has_outstanding()) return std::nullopt;
  if (awaiting_receive_) {
    if (now < *rnr_deadline_) return rnr_deadline_;
    rnr_deadline_.reset();
    awaiting_receive_ = false;
    active_since_tick_ = true;
    Node::get().queue_transmit(qp_);
  }

  const Time timeout = rules::ack_timeout_ns(qp_.attributes.timeout);
  if (timeout == 0) return std::nullopt;
  if (std::exchange(active_since_tick_, false)) {
    ack_deadline_ = now + timeout;
    overdue_ = false;
  }
  if (now < ack_deadline_) return ack_deadline_;
  if (peer_is_behind()) {
    overdue_ = false;
    return ack_deadline_ = now + pause_between_looks;
  }
  // The peer may have read the packet just now, so its answer gets one more tick to arrive.
  if (std::exchange(overdue_, true)) retry(sends_.front().first_psn);
  return now;
}

}  // namespace verbsmith::soft
