// What a node calls when there is work to do. All calls are made under the node's lock.
#pragma once

#include <ctime>
#include <optional>

#include "soft/link/intrusive_list.hpp"
#include "soft/link/loan.hpp"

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

/// The owner of a QP number.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  /// Within a node this runs inside the sender's `transmit`, so it must queue requests, not send them.
  virtual void receive(const Packet& packet) noexcept = 0;
  /// Sends all that can be sent.
  virtual void transmit() noexcept = 0;
  /// Acknowledges, with one packet, all that came since the last time.
  virtual void answer() noexcept = 0;

  ListHook<Endpoint> transmit_hook{this};  ///< in the node's queue, or waiting for room in a link
  ListHook<Endpoint> answer_hook{this};
};

/// Timers are looked at on ticks, so that starting one reads no clock and makes no system call.
class Timer {
 public:
  virtual ~Timer() = default;

  /// Acts if the time has come. Returns the latest time to be called again, or nothing to stop.
  virtual std::optional<Time> on_tick(Time now) noexcept = 0;

  ListHook<Timer> timer_hook{this};
};

}  // namespace verbsmith::soft
