// A lock that costs no atomic operation while only one thread uses it.
//
// An atomic operation waits until all earlier stores have reached the cache, and after a post these include
// the ring's slot, which has to be fetched from the reader's core. So the lock becomes biased towards a
// thread that has long been its only user: that one locks and unlocks with plain stores. Another thread
// revokes the bias by having the kernel put a barrier into all running threads.
#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <utility>

#include "soft/time.hpp"

namespace verbsmith::soft {

/// A thread that polls in a tight loop cannot keep it from the others.
class BiasedLock {
 public:
  /// False if the caller holds the lock already, which means that it is a signal handler; or if it is
  /// abandoned.
  bool lock() noexcept { return try_lock_biased() || lock_unbiased(); }

  /// False unless the lock is free, and biased towards the caller.
  bool try_lock_biased() noexcept {
    Slot* slot = biased_.load(std::memory_order_acquire);
    if (slot != nullptr && slot->is_free_for_caller()) [[likely]] {
      slot->taken.store(1, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (biased_.load(std::memory_order_relaxed) == slot) [[likely]] {
        holders_slot_ = slot;
        return true;
      }
      leave(*slot);
    }
    return false;
  }

  void unlock() noexcept {
    if (holders_slot_ != nullptr) [[likely]] {
      return leave(*holders_slot_);
    }
    unlock_unbiased();
  }

  [[nodiscard]] bool is_held_by_caller() const noexcept;

  /// Says that the holder will never unlock, as when its signal handler calls `exit`. All waits end.
  void abandon() noexcept { is_abandoned_ = true; }
  [[nodiscard]] bool is_abandoned() const noexcept { return is_abandoned_.load(std::memory_order_relaxed); }

  /// Has each thread call `hook` before it locks without the bias, which is how every thread locks at first.
  void set_first_use_hook(void (*hook)() noexcept) noexcept { first_use_hook_ = hook; }

  /// Call before locking in a loop: the lock alone would let the caller win every time.
  void give_way() const noexcept {
    if (waiters_.load(std::memory_order_relaxed) > 0) ::sched_yield();
  }

  /// Call it with the lock held, and before starting threads: with several, the kernel takes milliseconds.
  /// Where the kernel refuses, the lock is never biased.
  void allow_bias() noexcept;
  [[nodiscard]] bool allows_bias() const noexcept { return locks_until_bias_ != 0; }
  /// For a holder that has locked without the bias.
  void suspend_bias(bool suspends) noexcept { is_bias_suspended_ = suspends; }
  [[nodiscard]] bool is_biased() const noexcept { return biased_.load() != nullptr; }

  /// For a forked child, where the other threads do not exist. The caller keeps the lock.
  void forget_other_threads() noexcept;

  /// Has the next holder call `repair` before anything else. Call `forget_other_threads` first.
  void repair_later(void (*repair)() noexcept) noexcept { repair_ = repair; }

 private:
  using Word = std::atomic<std::uint32_t>;

  /// Each thread has its own, because one that has lost the bias may still write to it, much later.
  struct Slot {
    [[nodiscard]] bool is_free_for_caller() const noexcept {
      return thread == __builtin_thread_pointer() && taken.load(std::memory_order_relaxed) == 0;
    }

    const void* thread = nullptr;
    Word taken = 0;
  };

  void leave(Slot& slot) noexcept {
    slot.taken.store(0, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (biased_.load(std::memory_order_relaxed) != &slot) [[unlikely]] {
      wake(slot.taken);
    }
  }

  bool lock_unbiased() noexcept;
  void unlock_unbiased() noexcept;
  bool try_lock() noexcept;
  bool wait_for_holder() noexcept;
  static void wake(Word& word) noexcept;
  void bias_towards(const void* thread) noexcept;
  bool revoke_bias(Slot& slot) noexcept;

  std::atomic<Slot*> biased_ = nullptr;
  std::atomic<Slot*> last_biased_ = nullptr;   ///< its thread may still be inside
  std::atomic<const void*> holder_ = nullptr;  ///< a thread that locked without the bias
  Word has_sleeper_ = 0;
  std::atomic<int> waiters_ = 0;
  std::atomic<bool> is_abandoned_ = false;
  void (*first_use_hook_)() noexcept = nullptr;

  // The lock guards the rest.
  Slot* holders_slot_ = nullptr;
  const void* last_holder_ = nullptr;
  std::uint32_t locks_in_a_row_ = 0;
  std::uint32_t locks_until_bias_ = 0;  ///< 0 for never
  Time biased_at_ = 0;
  bool is_bias_suspended_ = false;
  void (*repair_)() noexcept = nullptr;
  std::array<Slot, 64> slots_;
};

}  // namespace verbsmith::soft
