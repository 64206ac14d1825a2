// Time, and the timers of a node. All calls are made under the node's lock.
#pragma once

#include <array>
#include <cstdint>
#include <ctime>
#include <optional>

#include "soft/link/intrusive_list.hpp"

namespace verbsmith::soft {

/// Nanoseconds, of the monotonic clock or between two of its readings.
using Time = std::int64_t;

inline constexpr Time microsecond = 1'000;
inline constexpr Time millisecond = 1'000'000;
inline constexpr Time second = 1'000'000'000;

inline Time read_clock(clockid_t clock = CLOCK_MONOTONIC) noexcept {
  timespec time{};
  ::clock_gettime(clock, &time);
  return time.tv_sec * second + time.tv_nsec;
}

/// Starting a timer reads no clock and makes no system call: it is asked for its deadline at the next tick.
class Timer {
 public:
  virtual ~Timer() = default;

  /// Acts if the time has come. Returns when to be called again, or nothing to stop. It may be called sooner.
  virtual std::optional<Time> on_tick(Time now) noexcept = 0;

  [[nodiscard]] bool is_running() const noexcept { return due_hook_.linked() || wheel_hook_.linked(); }

  void stop() noexcept {
    due_hook_.unlink();
    wheel_hook_.unlink();
  }

 private:
  friend class TimerWheel;

  ListHook<Timer> due_hook_{this};
  ListHook<Timer> wheel_hook_{this};
};

/// Sorts timers by the millisecond of their deadline, so that a tick costs nothing for those that must wait.
class TimerWheel {
 public:
  /// Has the timer called at the next `run`, whatever deadline it gave.
  void start(Timer& timer) noexcept { due_.push_back(timer.due_hook_); }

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
