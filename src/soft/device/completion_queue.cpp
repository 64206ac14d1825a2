#include "soft/device/completion_queue.hpp"
#include "soft/log.hpp"

#include <algorithm>

namespace verbsmith::soft {

std::uint32_t Cq::granted_size(std::uint32_t wanted, const ibv_device_attr& limits) noexcept {
  return std::min(std::bit_ceil(wanted + 1) - 1, static_cast<std::uint32_t>(limits.max_cqe));
}

void Cq::move_to(QueueMemory& memory, std::uint32_t capacity) noexcept {
  for (std::uint32_t position = popped_; position != pushed_; ++position) {
    memory.at<Completion>(position) = memory_.at<Completion>(position);
  }
  std::swap(memory, memory_);
  if (!has_overrun_) capacity_ = capacity;
  cqe = static_cast<int>(capacity);
}

bool Cq::overrun(const Completion& completion) noexcept {
  if (ignores_overrun) {
    pop();
    return push(completion);
  }
  release_slots(completion);
  capacity_ = 0;
  if (!std::exchange(has_overrun_, true)) {
    log_error("a CQ of {} entries overran: poll it more often, or make it larger", cqe);
    owner->events.push(*this, {.element = {.cq = handle_for_user()}, .event_type = IBV_EVENT_CQ_ERR});
  }
  return false;
}

void Cq::notify(bool solicited) noexcept {
  if (armed_ == Armed::solicited && !solicited) return;
  if (++held_back_ >= moderation_count_) return raise_event();
  if (timer_hook.linked()) return;
  event_deadline_ = read_clock() + moderation_period_;
  Node::get().start_timer(*this);
}

void Cq::disarm() noexcept {
  if (std::exchange(armed_, Armed::no) != Armed::no) Node::get().count_armed(-1);
  held_back_ = 0;
  timer_hook.unlink();
}

void Cq::raise_event() noexcept {
  disarm();
  if (event_channel) event_channel->events.push(*this, {.element = {.cq = handle_for_user()}});
}

void Cq::stop_events() noexcept {
  disarm();
  owner->events.withdraw(*this);
  if (event_channel) event_channel->events.withdraw(*this);
}

std::optional<Time> Cq::on_tick(Time now) noexcept {
  if (now < event_deadline_) return event_deadline_;
  raise_event();
  return std::nullopt;
}

}  // namespace verbsmith::soft
