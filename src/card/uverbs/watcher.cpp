#include "card/uverbs/watcher.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "soft/os/clock.hpp"
#include "soft/os/cpu.hpp"
#include "soft/runtime/guards.hpp"

namespace verbsmith::card {
namespace {

// A nap is a fraction of the time since the latest work, so a doorbell waits the longer, the rarer they are.
constexpr Time idle_time_a_nap = 4;
constexpr Time shortest_nap = 20 * microsecond;
constexpr Time longest_nap = 8 * millisecond;
// With so many queues that a look takes long, an idle thread naps for up to this many times as long.
constexpr Time naps_a_look = 100;
// Until a program is known to write the queues itself, each wait is this many times as long as all before it.
constexpr Time check_back_off = 4;
constexpr Time shortest_check = 4 * millisecond;
constexpr Time longest_check = second;
constexpr Time spin_time = 200 * microsecond;
/// While it naps for less, the thread counts as an application that polls, and peers ring no doorbell.
constexpr Time longest_polling_nap = 250 * microsecond;

/// Linux lets a thread with a short time slice that wakes up go ahead of one that spins. Older kernels ignore
/// it.
void ask_for_quick_wakeups() noexcept {
  struct {
    std::uint32_t size = sizeof *this, policy = SCHED_OTHER;
    std::uint64_t flags = 0;
    std::int32_t nice = ::nice(0);
    std::uint32_t priority = 0;
    std::uint64_t runtime = 100 * microsecond, deadline = 0, period = 0;
  } attributes;
  if (::sched_getscheduler(0) == SCHED_OTHER) ::syscall(SYS_sched_setattr, 0, &attributes, 0);
  ::prctl(PR_SET_TIMERSLACK, microsecond);
}

long allowed_cpus() noexcept {
  cpu_set_t cpus{};
  return ::sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
}

}  // namespace

class Watcher::Thread final : public Worker {
 public:
  explicit Thread(Watcher& watcher) noexcept : watcher_(watcher) {}

  /// Needs the lock.
  void hurry() noexcept {
    last_work_ = read_clock();
    if (std::exchange(nap_, 0) > (has_direct_use() ? longest_polling_nap : shortest_check)) wake();
  }

  /// Needs the lock.
  void cut_nap_short() noexcept {
    if (std::exchange(nap_, 0) > shortest_check) wake();
  }

 private:
  void run() noexcept override {
    ask_for_quick_wakeups();
    cpus_ = allowed_cpus();
    while (!is_stopping()) {
      const std::uint32_t calls = calls_;
      const timespec nap = as_timespec(look());
      if (nap.tv_sec != 0 || nap.tv_nsec != 0) {
        if (!is_stopping()) ::syscall(SYS_futex, &calls_, FUTEX_WAIT_PRIVATE, calls, &nap);
      } else {
        Runtime::get().lock().give_way();
        spin_pause();
      }
    }
  }

  bool wake() noexcept override {
    ++calls_;
    ::syscall(SYS_futex, &calls_, FUTEX_WAKE_PRIVATE, 1);
    return true;
  }

  /// Returns how long to nap.
  Time look() noexcept {
    const LockGuard guard;
    if (guard.is_nested() || is_stopping()) return longest_check;
    Runtime& runtime = guard.runtime();
    const Time start = read_clock();
    nap_ = 0;
    watcher_.has_backlog_ = false;
    bool has_worked = watcher_.look_at_all();
    if (!has_direct_use()) {
      const Time longest = watcher_.has_backlog_ ? shortest_check : longest_check;
      return nap_ = std::clamp(check_back_off * (start - last_work_), shortest_check, longest);
    }
    const Time longest = std::clamp(naps_a_look * (read_clock() - start), longest_nap, longest_check);

    runtime.engine().scheduler().settle();
    has_worked |= runtime.fabric().progress(Link::whole_ring) != 0;
    const Time now = read_clock();
    if (has_worked) last_work_ = now;
    // The application spins on its CQ meanwhile, and so does each peer, with a thread like this one.
    const bool has_own_cpu = cpus_ >= 2 * (runtime.policy().peers() + 1);
    nap_ = has_own_cpu && now - last_work_ < spin_time
               ? 0
               : std::clamp((now - last_work_) / idle_time_a_nap, shortest_nap, longest);
    if (nap_ <= longest_polling_nap) {
      runtime.poll(false);
      is_polling_ = true;
    } else if (std::exchange(is_polling_, false)) {
      runtime.prepare_to_sleep();
    }
    return nap_;
  }

  Watcher& watcher_;
  std::atomic<std::uint32_t> calls_ = 0;  ///< a futex
  long cpus_ = 1;
  Time last_work_ = read_clock();
  Time nap_ = 0;
  bool is_polling_ = false;
};

Watcher& Watcher::get() {
  // Never destroyed, like the runtime.
  static auto& watcher = *new Watcher;
  return watcher;
}

Watcher::Watcher() { Runtime::get().repair_after_fork(*this); }

void Watcher::watch(Watched& queue) {
  if (!thread_) {
    auto thread = std::make_shared<Thread>(*this);
    if (const int error = thread->start_thread("verbsmith-card"))
      refuse(error, "cannot start the card's thread");
    thread_ = std::move(thread);
  }
  queue.watch_hook.unlink();
  queues_.push_back(queue.watch_hook);
}

void Watcher::note_change() noexcept {
  if (thread_) thread_->hurry();
}

void Watcher::note_backlog() noexcept {
  has_backlog_ = true;
  if (thread_) thread_->cut_nap_short();
}

void Watcher::note_direct_use() noexcept {
  if (!std::exchange(has_direct_use_, true)) note_change();
}

bool Watcher::look_at_all() noexcept {
  bool has_found = false;
  queues_.for_each([&](Watched& queue) { has_found |= queue.look(); });
  return has_found;
}

std::shared_ptr<Worker> Watcher::stop() noexcept {
  has_direct_use_ = false;
  if (thread_) thread_->stop();
  return std::exchange(thread_, nullptr);
}

// The parent's queues are the parent's to serve, and `ibv_fork_init` keeps their memory from a child.
void Watcher::after_fork() noexcept {
  queues_.clear();
  thread_.reset();
  has_direct_use_ = false;
}

}  // namespace verbsmith::card
