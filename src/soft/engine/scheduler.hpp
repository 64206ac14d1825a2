// The work that a call leaves for its end. Within one engine a packet is received inside its sender's
// `transmit`, so the receiver queues what it has to send, and nothing recurses.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "soft/engine/path.hpp"
#include "soft/engine/timers.hpp"

namespace verbsmith::soft {

class Qp;

class Scheduler {
 public:
  using Scratch = std::array<std::byte, max_fragment>;

  Scheduler(Clock& clock, Scratch& scratch) noexcept : clock_(clock), scratch_(&scratch) {}

  void queue_transmit(Sender& sender) noexcept {
    has_transmitted_ = has_work_ = true;
    to_transmit_.push_back(sender.transmit_hook);
  }

  /// The same at once, for a post: nobody is then in the middle of `transmit`.
  void transmit_now(auto& sender) noexcept {
    has_transmitted_ = true;
    if (!sender.transmit_hook.linked()) sender.transmit();
  }

  /// One ACK then stands for all packets that the QP has received in this call.
  void queue_ack(ListHook<Qp>& hook) noexcept {
    has_work_ = true;
    to_acknowledge_.push_back(hook);
  }
  void queue_flush(Path& path) noexcept {
    has_work_ = true;
    to_flush_.push_back(path.flush_hook);
  }

  /// Does all queued work. Whoever has called into the engine calls this before it unlocks.
  void settle() noexcept {
    if (has_work_) run_queued();
  }

  /// True if a QP has been asked to send since the last call.
  bool take_transmitted() noexcept { return std::exchange(has_transmitted_, false); }

  void start_timer(Timer& timer) noexcept {
    started_timers_.push_back(timer.due_hook_);
    keep_ticking();
  }
  [[nodiscard]] List<Timer>& started_timers() noexcept { return started_timers_; }
  /// False if one of the started timers is still needed.
  [[nodiscard]] bool stop_idle_timers() noexcept {
    while (Timer* timer = started_timers_.pop_front()) {
      if (timer->is_idle()) continue;
      started_timers_.push_back(timer->due_hook_);
      return false;
    }
    return true;
  }
  [[nodiscard]] bool has_started_timers() const noexcept { return !started_timers_.empty(); }

  /// Keeps the clock ticking for a while, so that starting a timer seldom costs a system call.
  void keep_ticking() noexcept {
    ticks_left_ = ticks_after_work;
    if (!is_ticking_) is_ticking_ = clock_.start_ticking();
  }
  [[nodiscard]] bool is_ticking() const noexcept { return is_ticking_; }

  /// Counts a tick. False if the clock may stop until the next deadline.
  bool end_tick() noexcept {
    if (ticks_left_ > 0) --ticks_left_;
    return is_ticking_ = ticks_left_ > 0;
  }
  void note_clock_stopped() noexcept { is_ticking_ = false; }

  /// When an endless RNR retry that is due at `deadline` may run. They cost a NIC's host nothing, but cost us
  /// CPU time, so those of all `qp_count` QPs together keep a distance.
  Time pace_rnr_retry(Time deadline, Time now, std::uint32_t qp_count) noexcept {
    constexpr Time spacing = 500 * microsecond;
    // A retry that a posted receive made needless has kept its place, so the queue needs a bound.
    last_rnr_retry_ = std::clamp(last_rnr_retry_ + spacing, now, now + spacing * qp_count);
    if (last_rnr_retry_ <= deadline) return deadline;
    // Those that must wait go in groups, for each of which the peer wakes once.
    constexpr Time group = 8 * spacing;
    return last_rnr_retry_ - last_rnr_retry_ % group + group;
  }

  /// Room for one payload that cannot be sent from where it lies.
  [[nodiscard]] std::byte* scratch() const noexcept { return scratch_->data(); }

 private:
  static constexpr unsigned ticks_after_work = 8;

  void run_queued() noexcept;

  List<Qp> to_acknowledge_;
  List<Sender> to_transmit_;
  List<Path> to_flush_;
  List<Timer> started_timers_;
  unsigned ticks_left_ = 0;
  bool is_ticking_ = false;
  bool has_work_ = false;  ///< false only if the three queues are empty
  bool has_transmitted_ = false;
  Time last_rnr_retry_ = 0;
  Clock& clock_;
  Scratch* scratch_;
};

}  // namespace verbsmith::soft
