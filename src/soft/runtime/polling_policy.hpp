// Decides whether the application counts as polling, and what a poll that finds nothing should do.
//
// While the application polls, its threads read the links, and peers spare the system call that rings its
// doorbell. Otherwise it counts as sleeping: peers ring, and the helper threads do the work. This type only
// counts and decides. Runtime and Helper act on it, under the engine's lock unless a member says otherwise.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <utility>

#include "soft/time.hpp"

namespace verbsmith::soft {

class PollingPolicy {
 public:
  /// How a poller lets other processes have its CPU.
  enum class Pause : std::uint8_t {
    none,
    yield,
    nap,  ///< until a packet comes
  };

  /// The most that one poll reads from a link.
  static constexpr unsigned packets_a_poll = 32;

  [[nodiscard]] bool is_polling() const noexcept { return is_polling_; }

  // The application's polls.

  /// Counts a poll. False if it has nothing to do but take completions that are there already.
  bool count_poll(bool has_completions) noexcept {
    polls_with_completions_ = has_completions ? polls_with_completions_ + 1 : 0;
    if (!is_polling_ || reads_links()) return true;
    has_polled_.store(true, std::memory_order_relaxed);
    idle_polls_ = 0;
    return false;
  }

  /// While a CQ has completions, packets mostly stay in the rings. There they slow their sender down, instead
  /// of overrunning the application's receives.
  [[nodiscard]] bool reads_links() const noexcept { return polls_with_completions_ % packets_a_poll == 0; }

  /// True at the poll from which on the application counts as polling.
  bool begins_polling() noexcept {
    if (is_polling_) return false;
    if (armed_cqs_ != 0 && polls_while_armed_ < polls_to_begin_while_armed) {
      ++polls_while_armed_;
      return false;
    }
    return is_polling_ = ++polls_ >= polls_to_begin;
  }

  void note_poll() noexcept {
    if (is_polling_) has_polled_.store(true, std::memory_order_relaxed);
  }

  /// For a poll for which `count_poll` was true. True if it is time to look at the clock and the timers.
  bool keep_polling() noexcept {
    note_poll();
    if (--work_until_look_ > 0 && !are_timers_due()) [[likely]] {
      return false;
    }
    work_until_look_ = work_between_looks;
    return true;
  }
  /// True if a tick has left them to the poller.
  [[nodiscard]] bool are_timers_due() const noexcept {
    return timers_are_due_.load(std::memory_order_relaxed);
  }
  void note_timers_run() noexcept { timers_are_due_.store(false, std::memory_order_relaxed); }

  void count_busy_poll(unsigned packets) noexcept {
    idle_polls_ = 0;
    // Polls that copy much are too slow to add up within a tick.
    polls_ += packets / packets_like_a_poll;
    work_until_look_ -= static_cast<int>(packets);
  }
  /// True if it is time to check on the peers.
  bool count_idle_poll() noexcept { return ++idle_polls_ % polls_between_checks == 0 || should_pause(); }
  /// True at ever longer intervals, once polls have long found nothing.
  [[nodiscard]] bool suspects_lost_descriptors() const noexcept {
    return idle_polls_ >= idle_polls_to_suspect && std::has_single_bit(idle_polls_);
  }

  [[nodiscard]] bool should_pause() const noexcept {
    return is_oversubscribed_ && idle_polls_ >= idle_polls_to_pause;
  }

  /// A yield is cheapest if it hands the CPU to the peer. If a third process takes it for a whole time slice
  /// instead, it is better to sleep: Linux prefers a process that wakes up.
  [[nodiscard]] Pause pause() const noexcept {
    if (!should_pause()) return Pause::none;
    // Among many peers a yield takes long because they all have work, and sleeping only adds wake-ups.
    if (has_many_peers_) return Pause::yield;
    return naps_left_.load(std::memory_order_relaxed) > 0 ? Pause::nap : Pause::yield;
  }
  /// These two need no lock.
  void note_yield(Time duration) noexcept {
    if (duration >= slow_yield) naps_left_.store(naps_after_slow_yield, std::memory_order_relaxed);
  }
  void note_nap(bool was_woken) noexcept {
    naps_left_.fetch_sub(was_woken ? 1 : fruitless_nap_cost, std::memory_order_relaxed);
  }

  /// A CQ was armed (1), or is so no longer (-1).
  void count_armed(int change) noexcept {
    armed_cqs_ += change;
    if (change > 0) polls_while_armed_ = 0;
  }

  /// The application may go to sleep.
  void note_sleep() noexcept {
    polls_ = idle_polls_ = 0;
    is_polling_ = false;
  }

  // The helper's ticks.

  /// Needs no lock, so that a tick never stalls a poller. False if the application has not polled since the
  /// last.
  bool leave_tick_to_poller() noexcept {
    if (!has_polled_.exchange(false, std::memory_order_relaxed)) return false;
    timers_are_due_.store(true, std::memory_order_relaxed);
    return true;
  }

  /// A whole tick has passed with no poll.
  void note_silent_tick() noexcept {
    has_polled_ = false;
    note_sleep();
  }

  /// Returns the previous value.
  bool set_helper_at_work(bool at_work) noexcept { return std::exchange(helper_at_work_, at_work); }

  /// Where many processes share a CPU, their ticks together would take all of it, and a poller that is only
  /// waiting for its turn would count as sleeping.
  [[nodiscard]] Time tick_period() const noexcept { return tick_period_; }

  // The peers.

  void set_peers(long peers, long cpus) noexcept {
    peers_ = peers;
    is_oversubscribed_ = peers >= cpus;
    has_many_peers_ = peers > cpus;
    tick_period_ = std::clamp(millisecond * peers / cpus, millisecond, longest_tick);
  }

  [[nodiscard]] long peers() const noexcept { return peers_; }

  /// See CallerState.
  [[nodiscard]] bool will_return() const noexcept { return is_polling_ || helper_at_work_; }

  /// True if a large message should be copied through the ring, which needs a sender that keeps refilling it.
  /// A polling application does so. The helper does when doorbells wake it, which is only while the
  /// application counts as sleeping; and that pays only if the peer polls.
  [[nodiscard]] bool has_time_to_copy(bool peer_polls) const noexcept {
    if (is_oversubscribed_) return false;
    return helper_at_work_ ? !is_polling_ && peer_polls : is_polling_;
  }

  /// For a process that has left the fabric. Its CQs stay armed.
  void reset() noexcept {
    note_silent_tick();
    set_peers(0, 1);
    helper_at_work_ = false;
  }

 private:
  /// An application that polls a few times and then sleeps must not count as polling.
  static constexpr unsigned polls_to_begin = 16;
  static constexpr unsigned packets_like_a_poll = 4;
  /// With a CQ armed it may sleep with no further call, which only a tick would notice. So it must first have
  /// polled for as long as a tick takes.
  static constexpr unsigned polls_to_begin_while_armed = 1 << 15;
  static constexpr unsigned polls_between_checks = 128;
  static constexpr int work_between_looks = 512;  ///< in polls and packets
  static constexpr unsigned idle_polls_to_pause = 16;
  static constexpr unsigned idle_polls_to_suspect = 1024;
  static constexpr Time longest_tick = 32 * millisecond;
  static constexpr Time slow_yield = 500 * microsecond;
  static constexpr int naps_after_slow_yield = 4096;
  static constexpr int fruitless_nap_cost = 512;

  unsigned polls_ = 0;                   ///< since the application last slept
  unsigned polls_with_completions_ = 0;  ///< in a row
  unsigned idle_polls_ = 0;              ///< in a row
  int work_until_look_ = work_between_looks;
  bool is_polling_ = false;
  bool is_oversubscribed_ = false;  ///< the process and its peers are more than their CPUs
  bool has_many_peers_ = false;     ///< the peers alone are
  bool helper_at_work_ = false;
  std::atomic<bool> has_polled_ = false;
  std::atomic<bool> timers_are_due_ = false;
  std::atomic<int> naps_left_ = 0;
  int armed_cqs_ = 0;
  unsigned polls_while_armed_ = 0;
  Time tick_period_ = millisecond;
  long peers_ = 0;
};

}  // namespace verbsmith::soft
