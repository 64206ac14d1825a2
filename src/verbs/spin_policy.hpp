// How long a blocking call polls before it sleeps.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "verbsmith/wait.hpp"

namespace verbsmith::detail {

/// What one poll found.
enum class Polled : std::uint8_t { nothing, progress, done };

/// Spinning saves a wake-up when the peer is quick. It wastes the CPU when the peer is slow, and delays a
/// peer that shares this CPU, so each fruitless spin in a row doubles the number of waits that sleep at once.
/// Threads may lose each other's updates of those counts, which is harmless.
class SpinPolicy {
 public:
  /// Calls `poll` until it is done, which is true, or until the caller should sleep. `wait` is started.
  /// It throws if `wait` is cancelled during a long transfer. A caller that knows that progress is on its way
  /// names the `longest_gap` to expect.
  template <typename Poll>
  [[nodiscard]] bool spin(const Wait& wait, Poll poll, std::chrono::microseconds longest_gap = {}) {
    if (wait.expired() || backs_off()) return false;
    Wait before_checking = wait.at_most(time_between_checks);
    Wait before_yielding = wait.at_most(spin_time);
    Wait before_sleeping = longest_gap > spin_time ? wait.at_most(longest_gap) : before_yielding;
    bool was_fruitful = false;
    for (;;) {
      Polled found = Polled::nothing;
      for (int count = 0; count < polls_between_clock_reads && found == Polled::nothing; ++count)
        found = poll();
      if (found != Polled::nothing) {
        next_skip_.store(0, order);
        if (found == Polled::done) return true;
        was_fruitful = true;
        if (before_checking.expired()) {
          static_cast<void>(wait.at_most({}).poll({}));
          before_checking = wait.at_most(time_between_checks);
        }
        before_yielding = wait.at_most(transfer_yield_time);
        before_sleeping = wait.at_most(std::max(transfer_spin_time, longest_gap));
      }
      if (!before_yielding.expired()) continue;
      if (before_sleeping.expired()) break;
      // The peer, or the soft device's progress thread, may be runnable on this CPU.
      std::this_thread::yield();
    }
    if (!was_fruitful && !wait.expired()) back_off_further();
    return false;
  }

 private:
  /// Somewhat more than waking a thread takes, so that two peers in step never sleep.
  static constexpr std::chrono::microseconds spin_time{100};
  /// After progress. Within a long transfer more is sure to follow, and if one side sleeps, the other runs
  /// out of work and sleeps too.
  static constexpr std::chrono::microseconds transfer_spin_time{400};
  /// A transfer that stalls for this long may be waiting for a thread that needs this CPU.
  static constexpr std::chrono::microseconds transfer_yield_time{50};
  /// How late a busy transfer notices a signal or a cancellation.
  static constexpr std::chrono::milliseconds time_between_checks{10};
  static constexpr int polls_between_clock_reads = 32;
  static constexpr unsigned longest_skip = 63;
  static constexpr auto order = std::memory_order_relaxed;

  [[nodiscard]] bool backs_off() noexcept {
    const unsigned left = waits_to_skip_.load(order);
    if (left != 0) waits_to_skip_.store(left - 1, order);
    return left != 0;
  }

  void back_off_further() noexcept {
    const unsigned skip = next_skip_.load(order);
    waits_to_skip_.store(skip, order);
    next_skip_.store(std::min(2 * skip + 1, longest_skip), order);
  }

  std::atomic<unsigned> waits_to_skip_ = 0;
  std::atomic<unsigned> next_skip_ = 0;
};

}  // namespace verbsmith::detail
