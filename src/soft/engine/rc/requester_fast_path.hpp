// The fast path for the commonest requests on a reliable connection: a send or a write of one packet, and a
// short read. It changes nothing until it is sure to succeed, and leaves every other case, and every error,
// to the general path.
#pragma once

#include "soft/engine/rc/requester.hpp"

namespace verbsmith::soft {

template <typename AnyPath>
void Requester::send_fast(AnyPath& path) noexcept {
  if (!send_one_fast(path)) [[unlikely]] {
    return;
  }
  // A receiver in the same engine has run by now, and may have changed this QP.
  while (sending_ != sends_.posted() && can_send_fast() && send_one_fast(path)) {
  }
  path_position_ = path.position();
  path.flush();
  start_ack_timer();
}

template <typename AnyPath>
bool Requester::send_one_fast(AnyPath& path) noexcept {
  SendRequest& request = sends_.at(sending_);
  const std::uint32_t psn = request.first_psn = next_psn_;
  const std::uint32_t length = request.length;
  if (!request.info().is_message()) [[unlikely]] {
    return send_read_fast(path, request);
  }
  if (responses_awaited_ != 0 || request.status != IBV_WC_SUCCESS || changes_engine(request) ||
      length > rules::mtu_bytes(qp_.attributes().path_mtu) ||
      psn_distance(sends_.front().first_psn, psn) >= psn_window) [[unlikely]] {
    return false;
  }
  const std::byte* payload = request.in_place(qp_.memory_access(), 0, length);
  const Header header = header_of(request, psn, 0, length);
  if (payload == nullptr || path.admit(qp_, header) != &path) [[unlikely]] {
    return false;
  }
  request.psn_count = 1;
  next_psn_ = (psn + 1) & psn_mask;
  begun_ = ++sending_;
  qp_.traffic().count_sent(1, length);
  path.commit(header, payload);
  return true;
}

template <typename AnyPath>
bool Requester::send_read_fast(AnyPath& path, SendRequest& request) noexcept {
  if (request.opcode != IBV_WR_RDMA_READ || responses_awaited_ >= most_responses() ||
      request.status != IBV_WC_SUCCESS || request.has(IBV_SEND_FENCE) || request.count != 1 ||
      request.length >= max_fragment || changes_engine(request)) {
    return false;
  }
  const std::uint32_t packets = psn_count(request.length, qp_.attributes().path_mtu);
  const Header header = header_of(request, next_psn_, 0, 0);
  if (psn_distance(sends_.front().first_psn, next_psn_) + packets > psn_window ||
      path.admit(qp_, header) != &path)
    return false;
  request.psn_count = packets;
  next_psn_ = (next_psn_ + packets) & psn_mask;
  begun_ = ++sending_;
  ++responses_awaited_;
  qp_.traffic().count_sent(1, 0);
  support::prefetch_payload(request.entries().front().addr, request.length);
  path.commit(header, request.data());
  return true;
}

}  // namespace verbsmith::soft
