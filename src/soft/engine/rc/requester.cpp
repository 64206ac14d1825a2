// The requester's sending. What it does with ACKs, NAKs and timeouts is in requester_acks.cpp.
#include "soft/engine/rc/requester_fast_path.hpp"

namespace verbsmith::soft {
namespace {

bool is_long_read(const SendRequest& request) noexcept {
  return request.opcode == IBV_WR_RDMA_READ && request.length >= min_single_copy;
}

/// The payload of a request that has a response. It has an address even if it is empty.
Bytes operands_of(const SendQueue& sends, const SendRequest& request) noexcept {
  using Extra = rules::Opcode::Extra;
  if (request.info().extra == Extra::masked_operands)
    return std::as_bytes(std::span(sends.extra<MaskedOperands>(request)));
  return std::as_bytes(std::span(request.operands).first(request.info().extra == Extra::operands ? 2 : 0));
}

}  // namespace

// Without a peer the request is left to the general path, which tries to connect.
[[gnu::flatten]] void Path::send_fast(Requester& requester) noexcept {
  if (has_peer()) requester.send_fast(*this);
}

void Requester::begin() noexcept {
  halt();
  next_psn_ = qp_.attributes().sq_psn;
  srq_slot_ = slot_of(qp_.attributes().dest_qp_num);
  resumed_psn_.reset();
  has_fast_path_ = allows_fast_path();
  // By the time, so that no target takes a new QP with an old one's number for that.
  if (dynamic_) *dynamic_ = {.id = static_cast<std::uint32_t>(qp_.engine().now())};
  note_progress();
}

void Requester::halt() noexcept {
  Timer::stop();
  sending_ = begun_ = sends_.posted();
  send_offset_ = response_offset_ = responses_awaited_ = long_reads_ = 0;
  rnr_ = Rnr::none;
}

void Requester::send_in_packets() noexcept {
  // Sending within the engine can fail this very QP, so its state is read anew for each packet.
  while (qp_.is_in_rts_or_sqd() && may_send() && sending_ != sends_.posted()) {
    SendRequest& request = sends_.at(sending_);
    if (sending_ == begun_) {
      if (!may_begin(request)) return;
      begin_request(request);
    }
    if (request.status != IBV_WC_SUCCESS) return complete_unacknowledged();
    if (request.is_local()) {
      ++sending_;
    } else if (!send_packet(request)) {
      return;
    }
    if (service_ == Service::unreliable || request.is_local()) complete_unacknowledged();
  }
}

bool Requester::may_begin(const SendRequest& request) const noexcept {
  if (qp_.state() != IBV_QPS_RTS) return false;
  if (!has_outstanding()) return true;
  // An ACK speaks for all requests before it, of which another engine knows nothing.
  if (changes_engine(request) || (dynamic_ && needs_connection(request))) return false;
  if (request.has(IBV_SEND_FENCE) && responses_awaited_ != 0) return false;
  // A single-copy response is read late, and must not see what later requests do to the responder's memory.
  if (long_reads_ != 0 && request.opcode != IBV_WR_RDMA_READ) return false;
  if (request.has_response() && responses_awaited_ >= most_responses()) return false;
  return psn_distance(sends_.front().first_psn, next_psn_) +
             psn_count(request.length, qp_.attributes().path_mtu) <=
         psn_window;
}

void Requester::begin_request(SendRequest& request) noexcept {
  ++begun_;
  request.first_psn = next_psn_;
  request.psn_count = 0;
  if (dynamic_) begin_dynamic(request);
  if (request.status != IBV_WC_SUCCESS) return;
  if (request.opcode == IBV_WR_DRIVER1) {
    request.status = qp_.local_work()->execute(request.id);
    return;
  }
  if (request.is_local()) {
    const MemoryAccess& memory = qp_.memory_access();
    const bool done = request.opcode == IBV_WR_BIND_MW
                          ? memory.bind_window(sends_.extra<WindowBind>(request), qp_.number())
                          : memory.invalidate_window(request.immediate);
    if (!done) request.status = IBV_WC_MW_BIND_ERR;
    return;
  }
  if (changes_engine(request)) change_engine(request);
  request.psn_count = psn_count(request.length, qp_.attributes().path_mtu);
  next_psn_ = (next_psn_ + request.psn_count) & psn_mask;
  if (request.has_response()) ++responses_awaited_;
  if (is_long_read(request)) ++long_reads_;
}

void Requester::change_engine(const SendRequest& request) noexcept {
  srq_slot_ = slot_of(request.remote_number);
  qp_.aim_at_srq(request.remote_number);
  // The very first request must have the PSN that the receive QP was given.
  if (resumed_psn_ || next_psn_ != qp_.attributes().sq_psn) resumed_psn_ = next_psn_;
}

Header Requester::next_header(const SendRequest& request) const noexcept {
  std::uint32_t length = std::min(request.length - send_offset_, max_fragment);
  if (request.has_response()) length = operands_of(sends_, request).size();
  const std::uint32_t psn = request.first_psn + (send_offset_ >> mtu_shift(qp_.attributes().path_mtu));
  Header header = header_of(request, psn & psn_mask, send_offset_, length);
  if (qp_.speaks_roce_v1()) header.srq = Header::over_roce_v1;
  if (header.psn == resumed_psn_) header.flags |= Header::resumes;
  return header;
}

// Null on a protection error.
const std::byte* Requester::payload_of(SendRequest& request, Path& path, const Header& header) noexcept {
  if (request.has_response() || header.length == 0) return operands_of(sends_, request).data();
  std::byte* buffer = path.reserve(header);
  if (buffer == nullptr) {
    if (const auto* in_place = request.in_place(qp_.memory_access(), header.offset, header.length))
      return in_place;
    buffer = qp_.scheduler().scratch();
  }
  return request.gather(qp_.memory_access(), header.offset, {buffer, header.length}) ? buffer : nullptr;
}

// Makes the packet a single-copy transfer if it can be one, and then returns its payload.
const std::byte* Requester::plan_single_copy(SendRequest& request, Path& path,
                                             Header& header) const noexcept {
  const ScatterList list = request.list(qp_.memory_access());
  const std::uint32_t size =
      path.single_copy_size(header, list.piece_at(send_offset_).length, request.length - send_offset_);
  const std::byte* memory = size == 0 ? nullptr : list.in_place(send_offset_, size);
  if (memory != nullptr) {
    header.flags |= Header::single_copy;
    header.length = size;
  }
  return memory;
}

// False if the path is full.
bool Requester::send_packet(SendRequest& request) noexcept {
  // The target may have refused the connection by the time that this returns.
  if (dynamic_ && dynamic_->must_connect) return send_connect(request);
  Header header = next_header(request);
  Path* path = qp_.path().admit(qp_, header);
  if (path == nullptr) return false;

  // A single-copy payload can be lost, so it needs a service that can ask for it again.
  const bool reliable = is_reliable(service_);
  const std::byte* payload =
      reliable && header.length == max_fragment ? plan_single_copy(request, *path, header) : nullptr;
  if (payload == nullptr) payload = payload_of(request, *path, header);
  if (payload == nullptr) {
    request.status = IBV_WC_LOC_PROT_ERR;
    return true;
  }
  if (rnr_ == Rnr::probing) rnr_ = Rnr::probe_sent;
  send_offset_ += header.length;
  if (request.has_response() || send_offset_ == request.length) {
    send_offset_ = 0;
    ++sending_;
  }
  qp_.traffic().count_sent(psn_count(header.length, header.mtu), request.has_response() ? 0 : header.length);
  if (header.has(Header::single_copy)) {
    path->commit_single_copy(header, payload, request.list(qp_.memory_access()).piece_at(header.offset).lkey);
  } else {
    path->commit(header, payload);
  }
  path_position_ = path->position();
  if (reliable) start_ack_timer();
  return true;
}

void Requester::complete_front() noexcept {
  if (is_watched_ && !sends_.front().is_local() &&
      (is_reliable(service_) || qp_.may_have_reached(qp_.next_hop()))) [[unlikely]] {
    qp_.engine().note_traffic();
    is_watched_ = false;
    has_fast_path_ = allows_fast_path();
  }
  if (sends_.front().has_response()) --responses_awaited_;
  if (is_long_read(sends_.front())) --long_reads_;
  response_offset_ = 0;
  // After a rewind, the ACK of the first attempt can overtake the second.
  if (sending_ == sends_.completed()) {
    ++sending_;
    send_offset_ = 0;
  }
  qp_.complete_send(IBV_WC_SUCCESS);
  qp_.check_drained();
}

void Requester::fail_front(ibv_wc_status status) noexcept {
  if (dynamic_ && fail_only_front(status)) return;
  qp_.fail_send(status);
  halt();
}

// Completes the oldest requests as far as they need no ACK.
void Requester::complete_unacknowledged() noexcept {
  while (has_outstanding()) {
    const SendRequest& request = sends_.front();
    if (request.status != IBV_WC_SUCCESS) return fail_front(request.status);
    const bool is_sent = service_ == Service::unreliable && sending_ != sends_.completed();
    if (!is_sent && !request.is_local()) return;
    complete_front();
  }
}

}  // namespace verbsmith::soft
