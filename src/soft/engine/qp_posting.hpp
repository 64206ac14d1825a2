// Posting to a QP, in a header so that a front end can compile a whole post into one function. What
// hardware's driver can see is refused here; the rest fails in a completion.
#pragma once

#include "soft/engine/full_queue.hpp"
#include "soft/engine/queue_pair.hpp"

namespace verbsmith::soft {

/// The flag means nothing where the SGEs are written to.
inline bool is_inline(const WorkRequest& request) noexcept {
  return (request.flags & IBV_SEND_INLINE) != 0 && request.info().list != rules::Opcode::List::scatter;
}

inline void Qp::check_can_send() const {
  if (state() < IBV_QPS_RTS || is_orphaned()) refuse_use(IBV_QPS_RTS);
}

inline bool Qp::check_send(const WorkRequest& request, std::uint32_t checked_before) const {
  constexpr unsigned common_flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;
  const ibv_qp_cap& capacity = attributes_.cap;
  if (!request.info().is_for(type_)) {
    refuse(EINVAL, "a QP of type {} does not support opcode {}", rules::qp_type_name(type_),
           static_cast<int>(request.opcode));
  }
  if (sends_.slots_in_use() + checked_before >= capacity.max_send_wr) [[unlikely]] {
    return false;
  }
  if ((request.flags & ~common_flags) != 0) [[unlikely]] {
    refuse_unknown(request.flags, common_flags | IBV_SEND_IP_CSUM, "send_flags", EINVAL);
    if (type_ != IBV_QPT_RAW_PACKET || !device().has(IBV_DEVICE_RAW_IP_CSUM))
      refuse(EINVAL, "IBV_SEND_IP_CSUM needs a raw packet QP of a device with IBV_DEVICE_RAW_IP_CSUM");
  }
  if (request.entries.size() > capacity.max_send_sge) {
    refuse(EINVAL, "num_sge is {}, and max_send_sge is {}", static_cast<int>(request.entries.size()),
           capacity.max_send_sge);
  }
  if (request.entries.size() > 1 && request.opcode == IBV_WR_RDMA_READ) [[unlikely]] {
    device().check_read_entries(request.entries.size());
  }
  if (is_inline(request) && total_length(request.entries) > capacity.max_inline_data) {
    refuse(EINVAL, "{} bytes are too long for inline: max_inline_data is {}", total_length(request.entries),
           capacity.max_inline_data);
  }
  if (type_ == IBV_QPT_UD && request.address == nullptr) refuse(EINVAL, "a UD send needs an address handle");
  if (request.info().extra >= WorkRequest::Extra::operands) [[unlikely]] {
    check_extra(request);
  }
  return true;
}

inline void Qp::copy_extra(const WorkRequest& from, SendRequest& to) noexcept {
  using Extra = WorkRequest::Extra;
  const Extra extra = from.info().extra;
  if (type_ == IBV_QPT_UD) {
    sends_.extra<Route>(to) = from.address->route();
    to.remote_number &= multicast_qp;
    if (from.address->protection() != memory_access().protection()) to.status = IBV_WC_LOC_QP_OP_ERR;
  } else if (extra < Extra::operands) [[likely]] {
    return;
  } else if (extra == Extra::operands) {
    to.operands = from.operands;
  } else if (extra == Extra::window) {
    sends_.extra<WindowBind>(to) = *from.bind;
  } else {
    to.header_size = from.tso.size;
    to.mss = from.tso.mss;
    std::memcpy(&sends_.extra<std::byte>(to), from.tso.bytes, from.tso.size);
  }
}

inline SendRequest& Qp::store_send(const WorkRequest& request) noexcept {
  const std::uint64_t length = total_length(request.entries);
  const unsigned signaled = signals_all_ ? unsigned{IBV_SEND_SIGNALED} : 0;
  SendRequest& slot = sends_.push();
  slot = {.id = request.id,
          .remote_address = request.remote_address,
          .length = static_cast<std::uint32_t>(length),
          .remote_key = request.remote_key,
          .remote_number = request.remote_number,
          .immediate = request.immediate,
          .opcode = request.opcode,
          .flags = static_cast<std::uint8_t>((request.flags & ~unsigned{IBV_SEND_INLINE}) | signaled)};
  if (request.info().is_one_word ? length != sizeof(std::uint64_t)
                                 : length > port_->attributes().max_msg_sz) {
    slot.status = IBV_WC_LOC_LEN_ERR;
  }

  std::byte* data = slot.data();
  if (is_inline(request)) {
    slot.flags |= IBV_SEND_INLINE;
    for (const auto& entry : request.entries) {
      if (entry.length != 0)
        support::copy_bytes(data, reinterpret_cast<const std::byte*>(entry.addr), entry.length);
      data += entry.length;
    }
  } else {
    slot.count = static_cast<std::uint8_t>(request.entries.size());
    copy_entries(request.entries, reinterpret_cast<ibv_sge*>(data));
  }
  return slot;
}

inline void Qp::enqueue_send(const WorkRequest& request) noexcept {
  SendRequest& slot = store_send(request);
  copy_extra(request, slot);
  if (engine_.are_posts_watched()) [[unlikely]] {
    tell_of_post(slot, request.entries, request.address);
  }
}

inline void Qp::start_sending() noexcept {
  if (state() >= IBV_QPS_SQE) return flush();
  // A join or a flow rule that a peer has made must count for what is posted after it.
  if (type_ == IBV_QPT_UD || type_ == IBV_QPT_RAW_PACKET) engine_.fabric().update_subscriptions();
  scheduler_->transmit_now(*this);
}

inline int Qp::post_receives(ibv_recv_wr* request, ibv_recv_wr** bad) noexcept {
  if (state() < IBV_QPS_INIT || is_orphaned() || !has_receive_queue_) [[unlikely]] {
    *bad = request;
    return refusal_of_receives();
  }
  const int error = receives_.post(request, bad, "ibv_post_recv");
  if (state() == IBV_QPS_ERR) flush();
  return error;
}

}  // namespace verbsmith::soft
