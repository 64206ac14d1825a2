// The ways in which the soft device excludes other threads, beside the node's lock.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>

namespace verbsmith::soft {

/// Each pause takes about 20 ns.
inline void spin_pause(unsigned pauses = 1) noexcept {
  for (; pauses != 0; --pauses) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
}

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
    return true;
  }

  void unlock() noexcept { holder_.store(nullptr, std::memory_order_release); }

 private:
  std::atomic<const void*> holder_ = nullptr;
};

/// Puts off pthread_cancel, which would otherwise unwind from a system call made under the node's lock.
class Uncancellable {
 public:
  Uncancellable() noexcept { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }
  Uncancellable(const Uncancellable&) = delete;
  Uncancellable& operator=(const Uncancellable&) = delete;
  ~Uncancellable() { ::pthread_setcancelstate(previous_, nullptr); }

 private:
  int previous_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace verbsmith::soft
