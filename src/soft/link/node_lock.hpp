// The one lock of a node.
//
// An atomic operation waits until all earlier stores have reached the cache, and after a post these include
// the ring's slot, which has to be fetched from the reader's core. So a thread that has long been the only
// user is *favoured*: it comes and goes with plain stores. Another thread ends the favour by having the
// kernel put a barrier into all running threads.
#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <utility>

namespace verbsmith::soft {

/// A thread that polls in a tight loop cannot keep it from the others.
class NodeLock {
 public:
  void lock() noexcept {
    Seat* seat = favoured_.load(std::memory_order_acquire);
    if (seat != nullptr && seat->thread == __builtin_thread_pointer()) [[likely]] {
      seat->taken.store(1, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (favoured_.load(std::memory_order_relaxed) == seat) [[likely]] {
        holders_seat_ = seat;
        return;
      }
      leave(*seat);
    }
    lock_unfavoured();
  }

  void unlock() noexcept {
    if (holders_seat_ != nullptr) [[likely]] {
      return leave(*holders_seat_);
    }
    // With no fence here, a thread that is just falling asleep can be missed; so sleeps have a time limit.
    held_.store(0, std::memory_order_release);
    if (has_sleeper_.load(std::memory_order_relaxed)) wake_sleepers();
  }

  /// Call before locking in a loop: the lock alone would let the caller win every time.
  void give_way() const noexcept {
    if (waiters_.load(std::memory_order_relaxed) != 0) ::sched_yield();
  }

  /// Call it with the lock held, and before starting threads: with several, the kernel takes milliseconds.
  /// Where the kernel refuses, no thread is ever favoured.
  void allow_favours() noexcept;
  [[nodiscard]] bool favours_a_thread() const noexcept { return favoured_.load() != nullptr; }

  /// Unlocks in a forked child, where the other threads do not exist.
  void unlock_after_fork() noexcept;

 private:
  using Word = std::atomic<std::uint32_t>;

  /// Each thread has its own, because one that has lost the favour may still write to it, much later.
  struct Seat {
    const void* thread = nullptr;
    Word taken = 0;
  };

  void leave(Seat& seat) noexcept {
    seat.taken.store(0, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (favoured_.load(std::memory_order_relaxed) != &seat) [[unlikely]] {
      wake(seat.taken);
    }
  }

  void lock_unfavoured() noexcept;
  bool try_lock() noexcept { return held_.exchange(1, std::memory_order_acquire) == 0; }
  void wait_for_holder() noexcept;
  void wake_sleepers() noexcept;
  static void wake(Word& word) noexcept;
  void favour(const void* thread) noexcept;
  void end_favour(Seat& seat) noexcept;

  std::atomic<Seat*> favoured_ = nullptr;
  Word held_ = 0;  ///< by a thread that is not favoured
  std::atomic<bool> has_sleeper_ = false;
  std::atomic<int> waiters_ = 0;

  // The lock guards the rest.
  Seat* holders_seat_ = nullptr;
  const void* last_holder_ = nullptr;
  std::uint32_t turns_in_a_row_ = 0;
  std::uint32_t turns_to_favour_ = 0;  ///< 0 for never
  std::array<Seat, 64> seats_;
};

}  // namespace verbsmith::soft
