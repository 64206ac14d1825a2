// The requester's sending. What it does with answers and timeouts is in requester_answers.cpp.
#include "soft/transport/requester.hpp"

namespace verbsmith::soft {
namespace {

bool is_long_read(const SendRequest& request) noexcept {
  return request.opcode == IBV_WR_RDMA_READ && request.length >= min_loan;
}

}  // namespace

void Requester::begin() noexcept {
  halt();
  next_psn_ = qp_.attributes.sq_psn;
  note_progress();
}

void Requester::halt() noexcept {
  Timer::stop();
  sending_ = begun_ = sends_.posted;
  send_offset_ = response_offset_ = responses_awaited_ = long_reads_ = 0;
  awaiting_receive_ = false;
}

void Requester::send_in_packets() noexcept {
  // Sending within the node can fail this very QP, so its state is read anew for each packet.
  while (qp_.is_in_rts_or_sqd() && !awaiting_receive_ && sending_ != sends_.posted) {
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
  if (request.has(IBV_SEND_FENCE) && responses_awaited_ != 0) return false;
  // A lent response is fetched late, and must not see what later requests do to its memory.
  if (long_reads_ != 0 && request.opcode != IBV_WR_RDMA_READ) return false;
  // A limit of 0 serves as 1, as on NICs that keep its logarithm.
  if (request.awaits_response() &&
      responses_awaited_ >= std::max<unsigned>(qp_.attributes.max_rd_atomic, 1)) {
    return false;
  }
  return psn_distance(sends_.front().first_psn, next_psn_) +
             psn_count(request.length, qp_.attributes.path_mtu) <=
         psn_window;
}

void Requester::begin_request(SendRequest& request) noexcept {
  ++begun_;
  request.first_psn = next_psn_;
  request.psn_count = 0;
  if (request.status != IBV_WC_SUCCESS) return;
  if (request.is_local()) {
    const bool done = request.opcode == IBV_WR_BIND_MW
                          ? bind_window(sends_.extra<WindowBind>(request), qp_.protection, qp_.number())
                          : invalidate_window(request.immediate, qp_.protection);
    if (!done) request.status = IBV_WC_MW_BIND_ERR;
    return;
  }
  request.psn_count = psn_count(request.length, qp_.attributes.path_mtu);
  next_psn_ = (next_psn_ + request.psn_count) & psn_mask;
  if (request.awaits_response()) ++responses_awaited_;
  if (is_long_read(request)) ++long_reads_;
}

Header Requester::next_header(const SendRequest& request) const noexcept {
  std::uint32_t length = std::min(request.length - send_offset_, max_fragment);
  if (request.awaits_response()) length = request.is_atomic() ? sizeof request.operands : 0;
  const std::uint32_t psn = request.first_psn + (send_offset_ >> mtu_shift(qp_.attributes.path_mtu));
  return header_of(request, psn & psn_mask, send_offset_, length);
}

// Null on a protection error.
const std::byte* Requester::stage(SendRequest& request, Outlet& outlet, std::uint32_t length) noexcept {
  if (request.is_atomic()) {
    return static_cast<std::byte*>(std::memcpy(outlet.buffer(length), request.operands.data(), length));
  }
  if (outlet.takes_any_memory()) {
    if (const auto* in_place = request.list(qp_.protection).in_place(send_offset_, length)) return in_place;
  }
  std::byte* buffer = outlet.buffer(length);
  return length == 0 || request.gather(qp_.protection, send_offset_, {buffer, length}) ? buffer : nullptr;
}

// Turns the packet into a loan if it can be one, and returns the memory to lend.
const std::byte* Requester::plan_loan(SendRequest& request, const Outlet& outlet,
                                      Header& header) const noexcept {
  const ScatterList list = request.list(qp_.protection);
  const std::uint32_t size =
      outlet.loan_size(list.piece_at(send_offset_).length, request.length - send_offset_);
  const std::byte* memory = size == 0 ? nullptr : list.in_place(send_offset_, size);
  if (memory != nullptr) {
    header.flags |= Header::lent;
    header.length = size;
  }
  return memory;
}

// False if the link is full.
bool Requester::send_packet(SendRequest& request) noexcept {
  Header header = next_header(request);
  const bool reliable = service_ != Service::unreliable;
  Outlet outlet(Node::get(), header.destination);
  if (!(reliable ? outlet.admit(qp_, header.length) : outlet.admit_unreliable(qp_, header.length)))
    return false;

  const std::byte* lent =
      reliable && header.length == max_fragment ? plan_loan(request, outlet, header) : nullptr;
  const std::byte* payload = lent != nullptr ? lent : stage(request, outlet, header.length);
  if (payload == nullptr) {
    request.status = IBV_WC_LOC_PROT_ERR;
    return true;
  }
  send_offset_ += header.length;
  if (request.awaits_response() || send_offset_ == request.length) {
    send_offset_ = 0;
    ++sending_;
  }
  if (lent != nullptr) {
    outlet.link()->lend(header, lent, request.list(qp_.protection).piece_at(header.offset).lkey);
  } else {
    outlet.send(header, payload);
  }

  if (Link* link = outlet.link()) {
    link_position_ = link->position();
    if (header.operation != Operation::send && (header.flags & Header::with_immediate) == 0)
      link->expect_no_poll();
  }
  if (reliable && has_outstanding()) await_answer();
  return true;
}

void Requester::complete_front() noexcept {
  if (sends_.front().awaits_response()) --responses_awaited_;
  if (is_long_read(sends_.front())) --long_reads_;
  response_offset_ = 0;
  // After a rewind, an answer to the first attempt can overtake the second.
  if (sending_ == sends_.completed) {
    ++sending_;
    send_offset_ = 0;
  }
  qp_.complete_send(IBV_WC_SUCCESS);
  qp_.check_drained();
}

void Requester::fail_front(ibv_wc_status status) noexcept {
  qp_.fail_send(status);
  halt();
}

// Completes the oldest requests as far as they wait for no answer.
void Requester::complete_unacknowledged() noexcept {
  while (has_outstanding()) {
    const SendRequest& request = sends_.front();
    if (request.status != IBV_WC_SUCCESS) return fail_front(request.status);
    const bool is_sent = service_ == Service::unreliable && sending_ != sends_.completed;
    if (!is_sent && !request.is_local()) return;
    complete_front();
  }
}

}  // namespace verbsmith::soft
