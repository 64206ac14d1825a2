// The fast path for the commonest request: a send or a write of one packet on a reliable connection. It
// changes nothing until it is sure to succeed, and leaves every other case, and every error, to the general
// path.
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
  if (!request.info().is_message() || request.status != IBV_WC_SUCCESS || changes_engine(request) ||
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

}  // namespace verbsmith::soft
