// The lock that a provider holds from `ibv_start_poll` to `ibv_end_poll`, or from `ibv_wr_start` to its end.
#pragma once

#include <sched.h>

#include <atomic>

#include "soft/race_detector.hpp"

namespace verbsmith::soft {

/// Held by the application from the start of a batch to its end. Unlike a mutex, it survives an end
/// without a start, or an end on another thread.
class BatchLock {
 public:
  /// False if this thread holds it already, where a provider's lock would wait for ever.
  [[nodiscard]] bool lock() noexcept {
    const void* const thread = __builtin_thread_pointer();
    for (const void* holder = nullptr;
         !holder_.compare_exchange_strong(holder, thread, std::memory_order_acquire); holder = nullptr) {
      if (holder == thread) return false;
      ::sched_yield();
    }
    race_detector::acquired(this);
    return true;
  }

  void unlock() noexcept {
    race_detector::releasing(this);
    holder_.store(nullptr, std::memory_order_release);
  }

 private:
  std::atomic<const void*> holder_ = nullptr;
};

}  // namespace verbsmith::soft
