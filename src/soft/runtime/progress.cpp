// The work that the application's own polls do.
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "soft/engine/completion_queue.hpp"
#include "soft/os/clock.hpp"
#include "soft/runtime/helper.hpp"

namespace verbsmith::soft {
namespace {

constexpr unsigned pauses_behind_a_stream = 192;
constexpr Time between_descriptor_checks = 5 * millisecond;
constexpr timespec longest_nap = as_timespec(millisecond);

}  // namespace

void Runtime::poll_links(bool has_completions) noexcept {
  // Polling matters even in a process with no peer: the helper then leaves the timers to this thread, instead
  // of revoking its bias of the lock at each tick.
  if (policy_.begins_polling()) fabric_.begin_polling();
  // The timers have read the links then. A second reading would send the ACK that a reply should piggyback.
  if (policy_.keep_polling() && attend_to_timers()) [[unlikely]] {
    return;
  }
  const bool reads = policy_.reads_links() && fabric_.has_links();
  // A reader that watches the very slot being written makes each message wait for a cache line. After a
  // pause the writer is ahead again, and both run at full speed.
  if (reads && fabric_.take_caught_up_with_stream() && policy_.is_polling())
    spin_pause(pauses_behind_a_stream);
  const unsigned packets = reads ? fabric_.progress(PollingPolicy::packets_a_poll) : 0;
  if (packets != 0 || has_completions) {
    policy_.count_busy_poll(packets);
  } else if (policy_.count_idle_poll()) {
    fabric_.check_peers();
    if (policy_.suspects_lost_descriptors()) rejoin_if_cut_off();
  }
}

// True if it has run them.
bool Runtime::attend_to_timers() noexcept {
  const bool are_due =
      policy_.are_timers_due() || (policy_.is_polling() && helper_ && helper_->forestall_tick());
  if (!are_due) return false;
  run_timers(ShmFabric::Caller::poller);
  policy_.note_poll();
  return true;
}

// On a NIC, connections outlive `closefrom`, since the queues stay mapped.
void Runtime::rejoin_if_cut_off() noexcept {
  // Looking takes system calls, which slow the polls after them too.
  const Time time = now();
  if (!helper_ || time < next_descriptor_check_) return;
  next_descriptor_check_ = time + between_descriptor_checks;
  if (has_descriptors()) return;
  const Uninterrupted uninterrupted;
  errno_result([&] { join(); });
  engine_.scheduler().settle();
}

void Runtime::unlock_and_pause(const Cq& cq) noexcept {
  const int callers_errno = errno;
  if (policy_.pause() == PollingPolicy::Pause::yield) {
    lock_.unlock();
    const Time start = read_clock();
    ::sched_yield();
    policy_.note_yield(read_clock() - start);
  } else {
    prepare_to_sleep();
    fabric_.check_peers_before_sleep();
    const std::uint32_t unpolled = cq.size();  // unlike `empty`, it knows of a card's ring
    const bool naps = unpolled == 0;
    if (naps) has_napping_pollers_ = 1;
    lock_.unlock();
    if (naps) {
      const long result = ::syscall(SYS_futex, &has_napping_pollers_, FUTEX_WAIT_PRIVATE, 1, &longest_nap);
      policy_.note_nap(result == 0 || errno != ETIMEDOUT);
    }
  }
  errno = callers_errno;
}

void Runtime::wake_napping_pollers() noexcept {
  if (has_napping_pollers_.exchange(0) != 0)
    ::syscall(SYS_futex, &has_napping_pollers_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void Runtime::prepare_to_sleep() noexcept {
  policy_.note_sleep();
  fabric_.prepare_to_sleep();
}

std::optional<Time> Runtime::run_timers(ShmFabric::Caller caller) noexcept {
  policy_.note_timers_run();
  const auto next_for_links = fabric_.on_tick(now());
  // An ACK that has arrived must stop its timer first.
  fabric_.catch_up(caller);
  return earliest(next_for_links, engine_.run_timers());
}

}  // namespace verbsmith::soft
