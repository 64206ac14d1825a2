// Whether a wait should spin before it sleeps.
#pragma once

#include <algorithm>
#include <atomic>

namespace verbsmith::detail {

/// Spinning is in vain for a slow peer, and delays one that needs this CPU. So each failure in a row doubles
/// the number of waits that go straight to sleep. Threads may lose each other's updates, which is harmless.
class SpinRecord {
 public:
  [[nodiscard]] bool should_spin() noexcept {
    const unsigned left = waits_to_skip_.load(order);
    if (left != 0) waits_to_skip_.store(left - 1, order);
    return left == 0;
  }

  void note_success() noexcept { next_skip_.store(0, order); }

  void note_failure() noexcept {
    const unsigned skip = next_skip_.load(order);
    waits_to_skip_.store(skip, order);
    next_skip_.store(std::min(2 * skip + 1, longest_skip), order);
  }

 private:
  static constexpr auto order = std::memory_order_relaxed;
  static constexpr unsigned longest_skip = 63;

  std::atomic<unsigned> waits_to_skip_ = 0;
  std::atomic<unsigned> next_skip_ = 0;
};

}  // namespace verbsmith::detail
