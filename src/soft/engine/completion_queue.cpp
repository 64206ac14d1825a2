#include "soft/engine/completion_queue.hpp"

#include <algorithm>

#include "rules/rules.hpp"
#include "soft/log.hpp"

namespace verbsmith::soft {

Cq::Storage::Storage(const Device& device, std::int64_t wanted, const Allocator& allocator)
    : wanted_(static_cast<std::uint32_t>(wanted)) {
  refuse_if(rules::cq_size_problem(wanted, device.limits()));
  granted_ = std::min(std::bit_ceil(wanted_ + 1) - 1, static_cast<std::uint32_t>(device.limits().max_cqe));
  memory_ = {allocator, QueueKind::completion, granted_, sizeof(Completion)};
}

Cq::Storage Cq::Storage::for_sink(const Device& device, std::int64_t entries) {
  refuse_if(rules::cq_size_problem(entries, device.limits()));
  Storage storage(device, 1, {});
  storage.wanted_ = storage.granted_ = static_cast<std::uint32_t>(entries);
  return storage;
}

Cq::Cq(Context& context, const Options& options, Storage& storage, CqListener& listener)
    : only_stores_(!options.wants_timestamps && options.sink == nullptr &&
                   context.engine().checker() == nullptr),
      wants_timestamps_(options.wants_timestamps),
      ignores_overrun_(options.ignores_overrun),
      device_(context.device()),
      listener_(listener),
      quota_(device_.claim(Device::Resource::cq)) {
  device_.require(!wants_timestamps_ || device_.features().completion_timestamp_mask != 0,
                  "completion timestamps");
  if (options.parent_domain != nullptr) {
    if (!options.parent_domain->is_parent()) refuse(EINVAL, "parent_domain is a plain protection domain");
    parent_domain_ = options.parent_domain->use(context);
  }
  if (Checker* checker = device_.engine().checker()) check_ = checker->check_completions(*this);
  resize(storage);
  sink_ = options.sink;  // only now: it may still be under construction
}

void Cq::resize(Storage& storage) {
  if (size() > storage.wanted_) {
    refuse(EINVAL, "the CQ holds {} completions, which do not fit in {}", size(), storage.wanted_);
  }
  close_holes();
  for (std::uint64_t position = popped_; position != pushed_; ++position) {
    storage.memory_.at<Completion>(position) = memory_.at<Completion>(position);
  }
  std::swap(storage.memory_, memory_);
  granted_size_ = storage.granted_;
  if (!has_overrun_) capacity_ = granted_size_;
}

QueueMemory Cq::retire() noexcept {
  disarm();
  return std::move(memory_);
}

void Cq::moderate(std::uint32_t count, std::uint32_t period_us) {
  const auto [max_count, max_period] = device_.features().cq_mod_caps;
  if (count > max_count || period_us > max_period) {
    refuse(EINVAL, "cq_count {} and cq_period {} must be within {} and {}", count, period_us, max_count,
           max_period);
  }
  moderation_count_ = period_us == 0 ? 0 : count;
  moderation_period_ = period_us * microsecond;
}

void Cq::purge(std::uint32_t qp_number) noexcept {
  const auto owner_at = [&](std::uint64_t position) { return memory_.at<Completion>(position).plain.qp_num; };
  index_.take(qp_number, popped_, pushed_, owner_at, [&](std::uint64_t position) {
    auto& entry = memory_.at<Completion>(position);
    discard(entry);
    entry.plain.qp_num = hole;
    ++holes_;
  });
  skip_holes();
}

void Cq::publish_and_notify(bool solicited) noexcept {
  if (wants_timestamps_) next_entry().timestamp = device_.engine().now();
  if (check_) check_->on_pushed(next_entry());
  if (sink_ == nullptr) {
    ++pushed_;
  } else {
    release_slots(next_entry());
    if (!sink_->write(next_entry(), solicited)) return overrun();
  }
  if (is_armed()) notify(solicited);
}

void Cq::skip_holes() noexcept {
  for (; holes_ != 0 && memory_.at<Completion>(popped_).plain.qp_num == hole; --holes_) ++popped_;
}

void Cq::close_holes() noexcept {
  purge_if([](const Completion&) { return false; });
}

bool Cq::push_when_full(const Completion& completion, bool solicited) noexcept {
  if (holes_ != 0) {
    close_holes();
    return push(completion, solicited);
  }
  if (ignores_overrun_) {
    const Completion& oldest = pop();
    if (check_) check_->on_lost(oldest);
    return push(completion, solicited);
  }
  discard(completion);
  overrun();
  return false;
}

void Cq::overrun() noexcept {
  capacity_ = 0;
  if (std::exchange(has_overrun_, true)) return;
  log_error("a CQ of {} entries overran: poll it more often, or make it larger", granted_size_);
  listener_.on_event(IBV_EVENT_CQ_ERR);
}

void Cq::notify(bool solicited) noexcept {
  if (armed_ == Armed::solicited && !solicited) return;
  if (++unannounced_ >= moderation_count_) return raise_event();
  if (is_running()) return;
  event_deadline_ = device_.engine().now() + moderation_period_;
  device_.engine().scheduler().start_timer(*this);
}

void Cq::disarm() noexcept {
  armed_ = Armed::no;
  unannounced_ = 0;
  Timer::stop();
}

void Cq::raise_event() noexcept {
  disarm();
  listener_.on_completion();
}

std::optional<Time> Cq::on_tick(Time now) noexcept {
  if (now < event_deadline_) return event_deadline_;
  raise_event();
  return std::nullopt;
}

}  // namespace verbsmith::soft
