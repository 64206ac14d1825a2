#include "soft/engine/work_queue.hpp"

namespace verbsmith::soft {

ReceiveQueue::Storage Wq::allocate(const Device& device, std::uint32_t depth, std::uint32_t max_entries,
                                   const Allocator& allocator) {
  const auto& limits = device.limits();
  device.require(device.features().max_wq_type_rq != 0, "work queues");
  if (depth - 1 >= static_cast<unsigned>(limits.max_qp_wr) ||
      max_entries > static_cast<unsigned>(limits.max_sge)) {
    refuse(EINVAL, "max_wr {} and max_sge {} must be within max_qp_wr {} and max_sge {}", depth, max_entries,
           limits.max_qp_wr, limits.max_sge);
  }
  return {allocator, depth, std::max(max_entries, 1U)};
}

Wq::Wq(Context& context, const Domain& domain, Cq& cq, std::uint32_t flags, ReceiveQueue::Storage& storage,
       EventListener& listener)
    : queue_({context.engine().keys(), domain.protection()}),
      cq_(&cq),
      strips_vlan_(flags != 0),
      device_(context.device()),
      listener_(listener),
      quota_(device_.claim(Device::Resource::wq)),
      domain_(domain.use(context)) {
  check_flags(flags);
  if (Checker* checker = device_.engine().checker()) queue_.set_check(checker->check_receives(*this));
  number_ = device_.engine().work_queues().add(*this);
  queue_.move_to(storage);
}

void Wq::check_flags(std::uint32_t flags) const {
  const bool can_strip = (device_.features().raw_packet_caps & IBV_RAW_PACKET_CAP_CVLAN_STRIPPING) != 0;
  refuse_unknown(flags, can_strip ? unsigned{IBV_WQ_FLAGS_CVLAN_STRIPPING} : 0, "the work queue flags");
}

void Wq::modify(const ibv_wq_attr& wanted) {
  const auto has = [&](unsigned field) { return (wanted.attr_mask & field) != 0; };
  refuse_unknown(wanted.attr_mask, IBV_WQ_ATTR_RESERVED - 1, "attr_mask", EINVAL);
  const ibv_wq_state to = has(IBV_WQ_ATTR_STATE) ? wanted.wq_state : state_;
  if (has(IBV_WQ_ATTR_CURR_STATE) && wanted.curr_wq_state != state_)
    refuse(EINVAL, "curr_wq_state is not the queue's state");
  if (static_cast<unsigned>(to) > IBV_WQS_ERR || (state_ == IBV_WQS_ERR && to == IBV_WQS_RDY) ||
      (state_ == IBV_WQS_RESET && to == IBV_WQS_ERR)) {
    refuse(EINVAL, "a work queue cannot go from state {} to {}", static_cast<int>(state_),
           static_cast<int>(to));
  }
  if (has(IBV_WQ_ATTR_FLAGS) && wanted.flags_mask != 0) {
    check_flags(wanted.flags_mask);
    strips_vlan_ = (wanted.flags & wanted.flags_mask) != 0;
  }
  state_ = to;
  if (to == IBV_WQS_RESET) discard_work();
  if (to == IBV_WQS_ERR) queue_.flush(*cq_, number_);
}

int Wq::post(ibv_recv_wr* request, ibv_recv_wr** bad) noexcept {
  constexpr const char* call = "ibv_post_wq_recv";
  if (state_ == IBV_WQS_RESET) {
    *bad = request;
    return errno_result(call, [] { refuse(EINVAL, "the work queue is in RESET, and this needs RDY"); });
  }
  const int error = queue_.post(request, bad, call);
  if (state_ == IBV_WQS_ERR) queue_.flush(*cq_, number_);
  return error;
}

void Wq::complete(const Completion& completion) noexcept {
  if (cq_->push(completion) && completion.plain.status == IBV_WC_SUCCESS) return;
  state_ = IBV_WQS_ERR;
  queue_.flush(*cq_, number_);
  listener_.on_event(IBV_EVENT_WQ_FATAL);
}

void Wq::discard_work() noexcept {
  cq_->purge(number_);
  queue_.clear();
}

QueueMemory Wq::retire() noexcept {
  discard_work();
  return queue_.release_memory();
}

void IndirectionTable::check_size(const Device& device, std::uint32_t log_size) {
  const ibv_rss_caps& limits = device.features().rss_caps;
  device.require(limits.max_rwq_indirection_tables != 0, "RSS");
  if (log_size >= static_cast<unsigned>(std::bit_width(limits.max_rwq_indirection_table_size))) {
    refuse(EINVAL, "log_ind_tbl_size is {}, and a table holds at most {} queues", log_size,
           limits.max_rwq_indirection_table_size);
  }
}

}  // namespace verbsmith::soft
