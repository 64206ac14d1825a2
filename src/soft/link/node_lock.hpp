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
  /// False if the caller holds the lock already, which means that it is a signal handler.
  bool lock() noexcept {
    Seat* seat = favoured_.load(std::memory_order_acquire);
    if (seat != nullptr && seat->is_free_for_caller()) [[likely]] {
      seat->taken.store(1, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (favoured_.load(std::memory_order_relaxed) == seat) [[likely]] {
        holders_seat_ = seat;
        return true;
      }
      leave(*seat);
    }
    return lock_unfavoured();
  }

  void unlock() noexcept {
    if (holders_seat_ != nullptr) [[likely]] {
      return leave(*holders_seat_);
    }
    unlock_unfavoured();
  }

  [[nodiscard]] bool is_held_by_caller() const noexcept;

  /// Call before locking in a loop: the lock alone would let the caller win every time.
  void give_way() const noexcept {
    if (waiters_.load(std::memory_order_relaxed) > 0) ::sched_yield();
  }

  /// Call it with the lock held, and before starting threads: with several, the kernel takes milliseconds.
  /// Where the kernel refuses, no thread is ever favoured.
  void allow_favours() noexcept;
  [[nodiscard]] bool favours_a_thread() const noexcept { return favoured_.load() != nullptr; }

  /// For a forked child, where the other threads do not exist. The caller keeps the lock.
  void forget_other_threads() noexcept;

  /// Has the next holder call `repair` before anything else. Call `forget_other_threads` first.
  void repair_later(void (*repair)() noexcept) noexcept { repair_ = repair; }

 private:
  using Word = std::atomic<std::uint32_t>;

  /// Each thread has its own, because one that has lost the favour may still write to it, much later.
  struct Seat {
    [[nodiscard]] bool is_free_for_caller() const noexcept {
      return thread == __builtin_thread_pointer() && taken.load(std::memory_order_relaxed) == 0;
    }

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

  bool lock_unfavoured() noexcept;
  void unlock_unfavoured() noexcept;
  bool try_lock() noexcept;
  void wait_for_holder() noexcept;
  static void wake(Word& word) noexcept;
  void favour(const void* thread) noexcept;
  void end_favour(Seat& seat) noexcept;

  std::atomic<Seat*> favoured_ = nullptr;
  std::atomic<Seat*> last_favoured_ = nullptr;  ///< its thread may still be inside
  std::atomic<const void*> holder_ = nullptr;   ///< a thread that is not favoured
  Word has_sleeper_ = 0;
  std::atomic<int> waiters_ = 0;

  // The lock guards the rest.
  Seat* holders_seat_ = nullptr;
  const void* last_holder_ = nullptr;
  std::uint32_t turns_in_a_row_ = 0;
  std::uint32_t turns_to_favour_ = 0;  ///< 0 for never
  void (*repair_)() noexcept = nullptr;
  std::array<Seat, 64> seats_;
};

}  // namespace verbsmith::soft
