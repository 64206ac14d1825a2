#include "soft/link/locks.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

namespace verbsmith::soft {

void NodeLock::wait() noexcept {
  constexpr int spins_before_sleep = 64;
  constexpr timespec longest_sleep{.tv_nsec = 1'000'000};
  const int callers_errno = errno;
  ++waiters_;
  for (int spins = 0; held_.load(std::memory_order_relaxed) != 0 || !try_lock(); ++spins) {
    if (spins < spins_before_sleep) {
      spin_pause();
    } else {
      has_sleeper_ = true;
      ::syscall(SYS_futex, &held_, FUTEX_WAIT_PRIVATE, 1, &longest_sleep);
      spins = 0;
    }
  }
  --waiters_;
  errno = callers_errno;
}

void NodeLock::wake() noexcept {
  has_sleeper_ = false;
  ::syscall(SYS_futex, &held_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

}  // namespace verbsmith::soft
