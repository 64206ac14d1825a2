// The engine's clock and its timers.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "soft/intrusive_list.hpp"
#include "soft/time.hpp"

namespace verbsmith::soft {

/// The engine's only source of time.
class Clock {
 public:
  virtual ~Clock() = default;

  [[nodiscard]] virtual Time now() const noexcept = 0;

  /// Asks for a call of Engine::run_timers about every millisecond, until Scheduler::end_tick says enough.
  /// False if that cannot be arranged now.
  virtual bool start_ticking() noexcept = 0;
};

/// Starting a timer reads no clock and makes no system call: it is asked for its deadline at the next tick.
class Timer {
 public:
  virtual ~Timer() = default;

  /// Acts if the time has come. Returns when to be called again, or nothing to stop. It may be called sooner.
  virtual std::optional<Time> on_tick(Time now) noexcept = 0;

  /// True if the next `on_tick` would only stop it.
  [[nodiscard]] virtual bool is_idle() const noexcept { return false; }

  [[nodiscard]] bool is_running() const noexcept { return due_hook_.linked() || wheel_hook_.linked(); }

  void stop() noexcept {
    due_hook_.unlink();
    wheel_hook_.unlink();
  }

 private:
  friend class TimerWheel;
  friend class Scheduler;

  ListHook<Timer> due_hook_{this};
  ListHook<Timer> wheel_hook_{this};
};

/// Sorts timers by the millisecond of their deadline, so that a tick costs nothing for those that must wait.
class TimerWheel {
 public:
  /// Has the timer called at the next `run`, whatever deadline it gave.
  void start(Timer& timer) noexcept { due_.push_back(timer.due_hook_); }
  void start(List<Timer>& timers) noexcept { timers.move_to(due_); }

  /// Calls the timers that are due, and returns when the next one is.
  std::optional<Time> run(Time now) noexcept;

  [[nodiscard]] bool empty() const noexcept { return !next_deadline(); }
  void clear() noexcept;

 private:
  static constexpr std::int64_t bucket_count = 256;

  [[nodiscard]] std::optional<Time> next_deadline() const noexcept;

  List<Timer> due_;
  std::array<List<Timer>, bucket_count> buckets_;
  std::int64_t first_ = 0;  ///< the earliest millisecond that has a bucket
};

}  // namespace verbsmith::soft
