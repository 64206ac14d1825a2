#include "soft/engine/timers.hpp"

#include <algorithm>

namespace verbsmith::soft {

std::optional<Time> TimerWheel::run(Time now) noexcept {
  const std::int64_t next = now / millisecond + 1;
  for (std::int64_t passed = first_; passed < std::min(next, first_ + bucket_count); ++passed) {
    while (Timer* timer = buckets_[passed % bucket_count].pop_front()) start(*timer);
  }
  first_ = std::max(first_, next);

  List<Timer> due;
  due_.move_to(due);
  while (Timer* timer = due.pop_front()) {
    timer->wheel_hook_.unlink();
    if (const auto deadline = timer->on_tick(now)) {
      const std::int64_t bucket = std::clamp(*deadline / millisecond, first_, first_ + bucket_count - 1);
      buckets_[bucket % bucket_count].push_back(timer->wheel_hook_);
    }
  }
  return next_deadline();
}

std::optional<Time> TimerWheel::next_deadline() const noexcept {
  if (!due_.empty()) return first_ * millisecond;
  for (std::int64_t bucket = first_; bucket < first_ + bucket_count; ++bucket) {
    if (!buckets_[bucket % bucket_count].empty()) return bucket * millisecond;
  }
  return std::nullopt;
}

void TimerWheel::clear() noexcept {
  due_.clear();
  for (List<Timer>& bucket : buckets_) bucket.clear();
}

}  // namespace verbsmith::soft
