#include "soft/link/node_lock.hpp"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "soft/link/locks.hpp"

namespace verbsmith::soft {
namespace {

// Ending a favour interrupts its thread for microseconds, so each time doubles the wait for the next one.
constexpr std::uint32_t fewest_turns_to_favour = 1U << 10;
constexpr std::uint32_t most_turns_to_favour = 1U << 20;
constexpr int spins_before_sleep = 64;
constexpr timespec longest_sleep{.tv_nsec = 1'000'000};

/// Leaves errno alone, since the lock is taken between a failure and its report.
template <typename... Arguments>
bool call_kernel(long number, Arguments... arguments) noexcept {
  const int callers_errno = errno;
  const bool done = ::syscall(number, arguments...) >= 0;
  errno = callers_errno;
  return done;
}

void sleep_while_set(std::atomic<std::uint32_t>& word) noexcept {
  call_kernel(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 1, &longest_sleep);
}

}  // namespace

bool NodeLock::is_held_by_caller() const noexcept {
  const void* thread = __builtin_thread_pointer();
  const Seat* seat = last_favoured_.load(std::memory_order_acquire);
  return holder_.load(std::memory_order_relaxed) == thread ||
         (seat != nullptr && seat->thread == thread && seat->taken.load(std::memory_order_relaxed) != 0);
}

bool NodeLock::try_lock() noexcept {
  const void* nobody = nullptr;
  return holder_.compare_exchange_strong(nobody, __builtin_thread_pointer(), std::memory_order_acquire);
}

bool NodeLock::lock_unfavoured() noexcept {
  if (is_held_by_caller()) return false;
  if (!try_lock()) wait_for_holder();
  if (Seat* seat = favoured_.load(std::memory_order_relaxed)) end_favour(*seat);
  holders_seat_ = nullptr;
  if (race_detector::needs_hints()) {
    race_detector::acquired(this);
    race_detector::begin_ignoring();
  }
  if (repair_ != nullptr) std::exchange(repair_, nullptr)();
  return true;
}

void NodeLock::unlock_unfavoured() noexcept {
  if (race_detector::needs_hints()) {
    race_detector::end_ignoring();
    race_detector::releasing(this);
  }
  const void* thread = __builtin_thread_pointer();
  if (std::exchange(last_holder_, thread) != thread) turns_in_a_row_ = 0;
  if (++turns_in_a_row_ == turns_to_favour_ && turns_to_favour_ != 0) favour(thread);
  // With no fence here, a thread that is just falling asleep can be missed; so sleeps have a time limit.
  holder_.store(nullptr, std::memory_order_release);
  if (has_sleeper_.load(std::memory_order_relaxed) != 0) {
    has_sleeper_ = 0;
    wake(has_sleeper_);
  }
}

void NodeLock::wait_for_holder() noexcept {
  ++waiters_;
  for (int spins = 0; holder_.load(std::memory_order_relaxed) != nullptr || !try_lock(); ++spins) {
    if (spins < spins_before_sleep) {
      spin_pause();
    } else {
      has_sleeper_ = 1;
      if (holder_ != nullptr) sleep_while_set(has_sleeper_);
      spins = 0;
    }
  }
  --waiters_;
}

void NodeLock::wake(Word& word) noexcept { call_kernel(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX); }

void NodeLock::allow_favours() noexcept {
  // The favoured path has no room for the hints.
  const bool allowed = !race_detector::needs_hints() &&
                       call_kernel(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
  turns_to_favour_ = allowed ? fewest_turns_to_favour : 0;
  turns_in_a_row_ = 0;
}

// A new thread often has the address of one that has ended, and then takes over its seat.
void NodeLock::favour(const void* thread) noexcept {
  const auto seat = std::ranges::find_if(
      seats_, [&](const Seat& each) { return each.thread == thread || each.thread == nullptr; });
  if (seat == seats_.end()) return;
  if (seat->thread == nullptr) seat->thread = thread;
  last_favoured_.store(&*seat, std::memory_order_release);
  favoured_.store(&*seat, std::memory_order_release);
}

void NodeLock::end_favour(Seat& seat) noexcept {
  favoured_.store(nullptr);
  // After the barrier, either the thread sees that it has lost the favour, or we see that it is inside.
  const bool has_barrier = call_kernel(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
  // The application has forbidden the call since. No store takes this long to be seen.
  if (!has_barrier) call_kernel(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &longest_sleep, nullptr);
  while (seat.taken.load(std::memory_order_acquire) != 0) sleep_while_set(seat.taken);
  turns_to_favour_ = has_barrier ? std::min(2 * turns_to_favour_, most_turns_to_favour) : 0;
  turns_in_a_row_ = 0;
}

void NodeLock::forget_other_threads() noexcept {
  const void* thread = __builtin_thread_pointer();
  favoured_ = nullptr;
  for (Seat& seat : seats_) {
    if (seat.thread != thread) seat.taken = 0;
  }
  if (holder_ != thread) holder_ = nullptr;
  turns_to_favour_ = 0;
  waiters_ = 0;
}

}  // namespace verbsmith::soft
