#include "soft/engine/shared_receive_queue.hpp"

#include "rules/rules.hpp"

namespace verbsmith::soft {

void Srq::check_type(const Device& device, ibv_srq_type type) {
  device.require(device.limits().max_srq != 0, "shared receive queues");
  device.require(type != IBV_SRQT_XRC || device.has(IBV_DEVICE_XRC), "XRC");
  device.require(type != IBV_SRQT_TM || device.features().tm_caps.max_num_tags != 0, "tag matching");
}

ReceiveQueue::Storage Srq::allocate(const Device& device, const Options& options, const ibv_srq_attr& size,
                                    const Allocator& allocator) {
  check_type(device, options.type);
  if (options.type == IBV_SRQT_TM) {
    const ibv_tm_caps& limits = device.features().tm_caps;
    const auto [max_num_tags, max_ops] = options.tags;
    if (max_num_tags - 1 >= limits.max_num_tags || max_ops - 1 >= limits.max_ops) {
      refuse(EINVAL, "max_num_tags {} and max_ops {} must be 1 to {} and 1 to {}", max_num_tags, max_ops,
             limits.max_num_tags, limits.max_ops);
    }
  }
  if (options.type != IBV_SRQT_BASIC && options.cq == nullptr) refuse(EINVAL, "this type of SRQ needs a CQ");
  refuse_if(rules::srq_capacity_problem({size.max_wr, size.max_sge, 0}, device.limits()));
  return {allocator, size.max_wr, std::max(size.max_sge, 1U)};
}

Srq::Srq(Context& context, const Options& options, ReceiveQueue::Storage& storage, EventListener& listener)
    : queue_({context.engine().keys(), options.domain->protection()}),
      cq_(options.cq),
      xrc_domain_(options.xrc_domain),
      engine_(context.engine()),
      device_(context.device()),
      listener_(listener),
      // On a device that has none, it is the hidden one of an SRD QP.
      quota_(device_.limits().max_srq == 0 ? Quota() : context.device().claim(Device::Resource::srq)),
      domain_(options.domain->use(context)) {
  if (options.type == IBV_SRQT_TM)
    tags_.emplace(options.tags.max_num_tags, options.tags.max_ops, device_.features().tm_caps.max_sge);
  if (Checker* checker = engine_.checker()) queue_.set_check(checker->check_receives(*this));
  if (options.type == IBV_SRQT_XRC) number_ = engine_.xrc_srqs().add(*this);
  queue_.move_to(storage);
}

ReceiveQueue::Storage Srq::allocate_resized(std::uint32_t depth, const Allocator& allocator) const {
  device_.require(device_.has(IBV_DEVICE_SRQ_RESIZE), "resizing an SRQ");
  refuse_if(rules::srq_capacity_problem({depth, queue_.max_entries(), 0}, device_.limits()));
  return {allocator, depth, queue_.max_entries()};
}

void Srq::modify(ReceiveQueue::Storage* resized, std::optional<std::uint32_t> limit) {
  const std::uint32_t depth = resized != nullptr ? resized->depth : queue_.depth();
  const std::uint32_t new_limit = limit.value_or(limit_);
  if (new_limit > depth) refuse(EINVAL, "srq_limit is {}, and max_wr is {}", new_limit, depth);
  if (*queue_.slots_in_use() > depth) {
    refuse(EINVAL, "the SRQ holds {} receives, which do not fit in {}", *queue_.slots_in_use(), depth);
  }
  if (resized != nullptr) queue_.move_to(*resized);
  limit_ = new_limit;
}

// A receive is announced to one waiting QP. Its peer may be gone, so one that stays unused is announced to
// all.
void Srq::watch_waiters() noexcept {
  constexpr Time longest_wait = 20 * millisecond;
  waiters_deadline_ = engine_.now() + longest_wait;
  engine_.scheduler().start_timer(*this);
}

std::optional<Time> Srq::on_tick(Time now) noexcept {
  if (now < waiters_deadline_) return waiters_deadline_;
  while (queue_.size() != 0 && queue_.has_waiters()) queue_.wake_waiter();
  return std::nullopt;
}

QueueMemory Srq::retire() noexcept {
  stop();
  stop_receiving();
  if (QueueCheck* check = queue_.check()) check->on_cleared();
  if (cq_) {
    cq_->purge_if([&](const Completion& completion) {
      return completion.slots_in_use == queue_.slots_in_use() || (tags_ && tags_->is_source_of(completion));
    });
  }
  return queue_.release_memory();
}

}  // namespace verbsmith::soft
