// The ways in which the soft device excludes other threads.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cstdint>

namespace verbsmith::soft {

inline void spin_pause() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// A mutex with one atomic operation a turn, which a thread polling in a tight loop cannot keep from the
/// others.
class NodeLock {
 public:
  void lock() noexcept {
    if (!try_lock()) wait();
  }

  // With no fence here, a thread that is just falling asleep can be missed; so sleeps have a time limit.
  void unlock() noexcept {
    held_.store(0, std::memory_order_release);
    if (has_sleeper_.load(std::memory_order_relaxed)) wake();
  }

  /// Call before locking in a loop: the lock alone would let the caller win every time.
  void give_way() const noexcept {
    if (waiters_.load(std::memory_order_relaxed) != 0) ::sched_yield();
  }

  /// In a forked child, where the waiting threads do not exist.
  void forget_waiters() noexcept { waiters_ = 0; }

 private:
  bool try_lock() noexcept { return held_.exchange(1, std::memory_order_acquire) == 0; }
  void wait() noexcept;
  void wake() noexcept;

  std::atomic<std::uint32_t> held_ = 0;
  std::atomic<bool> has_sleeper_ = false;
  std::atomic<int> waiters_ = 0;
};

/// Held by the application from the start of a batch to its end. Unlike a mutex, it survives an end
/// without a start, or an end on another thread.
class BatchLock {
 public:
  void lock() noexcept {
    while (held_.exchange(true, std::memory_order_acquire)) ::sched_yield();
  }

  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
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
