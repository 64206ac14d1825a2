#include "soft/device/completion_queue.hpp"
#include "soft/log.hpp"

#include <algorithm>

namespace verbsmith::soft {

std::uint32_t Cq::granted_size(std::uint32_t wanted, const ibv_device_attr& limits) noexcept {
  return std::min(std::bit_ceil(wanted + 1) - 1, static_cast<std::uint32_t>(limits.max_cqe));
}

void Cq::move_to(QueueMemory& memory, std::uint32_t capacity) noexcept {
  close_holes();
  for (std::uint64_t position = popped_; position != pushed_; ++position) {
    memory.at<Completion>(position) = memory_.at<Completion>(position);
  }
  std::swap(memory, memory_);
  if (!has_overrun_) capacity_ = capacity;
  cqe = static_cast<int>(capacity);
}

void Cq::purge(std::uint32_t qp_number) noexcept {
  const auto owner_at = [&](std::uint64_t position) { return memory_.at<Completion>(position).plain.qp_num; };
  index_.take(qp_number, popped_, pushed_, owner_at, [&](std::uint64_t position) {
    auto& entry = memory_.at<Completion>(position);
    release_slots(entry);
    entry.plain.qp_num = hole;
    ++holes_;
  });
  skip_holes();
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
  if (ignores_overrun) {
    pop();
    return push(completion, solicited);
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
  if (is_running()) return;
  event_deadline_ = read_clock() + moderation_period_;
  Node::get().start_timer(*this);
}

void Cq::disarm() noexcept {
  if (std::exchange(armed_, Armed::no) != Armed::no) Node::get().count_armed(-1);
  held_back_ = 0;
  Timer::stop();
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
