#include "soft/runtime/biased_lock.hpp"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "soft/os/clock.hpp"
#include "soft/os/cpu.hpp"
#include "soft/race_detector.hpp"

namespace verbsmith::soft {
namespace {

// Revoking a bias interrupts its thread for microseconds. So one that was revoked before it had repaid that
// doubles the wait for the next, and one that lasted, as for a thread's time slice, halves it.
constexpr Time worthwhile_bias = 500 * microsecond;
constexpr std::uint32_t fewest_locks_until_bias = 1U << 10;
constexpr std::uint32_t most_locks_until_bias = 1U << 20;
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

bool BiasedLock::is_held_by_caller() const noexcept {
  const void* thread = __builtin_thread_pointer();
  const Slot* slot = last_biased_.load(std::memory_order_acquire);
  return holder_.load(std::memory_order_relaxed) == thread ||
         (slot != nullptr && slot->thread == thread && slot->taken.load(std::memory_order_relaxed) != 0);
}

bool BiasedLock::try_lock() noexcept {
  const void* nobody = nullptr;
  return holder_.compare_exchange_strong(nobody, __builtin_thread_pointer(), std::memory_order_acquire);
}

bool BiasedLock::lock_unbiased() noexcept {
  if (is_held_by_caller() || is_abandoned()) return false;
  if (first_use_hook_ != nullptr) first_use_hook_();
  if (!try_lock() && !wait_for_holder()) return false;
  if (Slot* slot = biased_.load(std::memory_order_relaxed); slot != nullptr && !revoke_bias(*slot))
    return false;
  holders_slot_ = nullptr;
  if (race_detector::needs_hints()) {
    race_detector::acquired(this);
    race_detector::begin_ignoring();
  }
  if (repair_ != nullptr) std::exchange(repair_, nullptr)();
  return true;
}

void BiasedLock::unlock_unbiased() noexcept {
  if (race_detector::needs_hints()) {
    race_detector::end_ignoring();
    race_detector::releasing(this);
  }
  const void* thread = __builtin_thread_pointer();
  if (std::exchange(last_holder_, thread) != thread || is_bias_suspended_) locks_in_a_row_ = 0;
  if (++locks_in_a_row_ == locks_until_bias_ && locks_until_bias_ != 0) bias_towards(thread);
  // With no fence here, a thread that is just falling asleep can be missed; so sleeps have a time limit.
  holder_.store(nullptr, std::memory_order_release);
  if (has_sleeper_.load(std::memory_order_relaxed) != 0) {
    has_sleeper_ = 0;
    wake(has_sleeper_);
  }
}

// False if the lock is abandoned.
bool BiasedLock::wait_for_holder() noexcept {
  ++waiters_;
  for (int spins = 0; holder_.load(std::memory_order_relaxed) != nullptr || !try_lock(); ++spins) {
    if (spins < spins_before_sleep) {
      spin_pause();
    } else if (is_abandoned()) {
      --waiters_;
      return false;
    } else {
      has_sleeper_ = 1;
      if (holder_ != nullptr) sleep_while_set(has_sleeper_);
      spins = 0;
    }
  }
  --waiters_;
  return true;
}

void BiasedLock::wake(Word& word) noexcept { call_kernel(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX); }

void BiasedLock::allow_bias() noexcept {
  // A program under ThreadSanitizer must be told of each lock and unlock, which the biased path does not do.
  const bool allowed = !race_detector::needs_hints() &&
                       call_kernel(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
  locks_until_bias_ = allowed ? fewest_locks_until_bias : 0;
  locks_in_a_row_ = 0;
}

// A new thread often has the address of one that has ended, and then takes over its slot.
void BiasedLock::bias_towards(const void* thread) noexcept {
  const auto slot = std::ranges::find_if(
      slots_, [&](const Slot& each) { return each.thread == thread || each.thread == nullptr; });
  if (slot == slots_.end()) return;
  if (slot->thread == nullptr) slot->thread = thread;
  biased_at_ = read_clock();
  last_biased_.store(&*slot, std::memory_order_release);
  biased_.store(&*slot, std::memory_order_release);
}

// False if the lock is abandoned.
bool BiasedLock::revoke_bias(Slot& slot) noexcept {
  biased_.store(nullptr);
  // After the barrier, either the thread sees that it has lost the bias, or we see that it is inside.
  const bool has_barrier = call_kernel(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
  // The application has forbidden the call since. No store takes this long to be seen.
  if (!has_barrier) call_kernel(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &longest_sleep, nullptr);
  while (slot.taken.load(std::memory_order_acquire) != 0) {
    if (is_abandoned()) return false;
    sleep_while_set(slot.taken);
  }
  const std::uint32_t next =
      read_clock() - biased_at_ < worthwhile_bias ? 2 * locks_until_bias_ : locks_until_bias_ / 2;
  locks_until_bias_ = has_barrier ? std::clamp(next, fewest_locks_until_bias, most_locks_until_bias) : 0;
  locks_in_a_row_ = 0;
  return true;
}

void BiasedLock::forget_other_threads() noexcept {
  const void* thread = __builtin_thread_pointer();
  biased_ = nullptr;
  for (Slot& slot : slots_) {
    if (slot.thread != thread) slot.taken = 0;
  }
  if (holder_ != thread) holder_ = nullptr;
  locks_until_bias_ = 0;
  waiters_ = 0;
}

}  // namespace verbsmith::soft
