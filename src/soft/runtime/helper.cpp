#include "soft/runtime/helper.hpp"

#include <algorithm>

#include "soft/os/clock.hpp"
#include "soft/runtime/guards.hpp"
#include "soft/runtime/ledger.hpp"

namespace verbsmith::soft {
namespace {

// Each tick costs a steady poller a system call, or an interruption if it has not forestalled it.
constexpr Time slow_tick = 4 * millisecond;
constexpr unsigned ticks_before_slowing = 16;
// In a stream, the next packet comes sooner than a sleep and a wake-up would take.
constexpr unsigned packets_of_a_burst = 4;
constexpr Time spin_time = 50 * microsecond;
// Going back to the sockets stalls a stream until the next doorbell. Meanwhile the other thread serves them.
constexpr Time longest_spin = 16 * millisecond;
// If the helper has spun and no request came, the peer may share its CPU, and be unable to send while it
// spins. It then does not spin after this many requests.
constexpr unsigned requests_after_a_miss = 64;

}  // namespace

void Helper::start_ticking() noexcept {
  period_ = policy_.tick_period();
  set_timer(period_, period_);
}

bool Helper::forestall_tick() noexcept {
  const Time now = read_clock();
  // Only the helper renews the snapshot, and the timer is what wakes it to stop.
  if (now < next_forestalling_ || is_stopping() || runtime_.management().is_snapshot_due()) return false;
  const Time period =
      ++polled_ticks_ < ticks_before_slowing ? period_.load() : std::max(period_.load(), slow_tick);
  next_forestalling_ = now + period - period / 4;
  const int callers_errno = errno;
  set_timer(period, period);
  errno = callers_errno;
  return true;
}

void Helper::retire() noexcept {
  retired_ = true;
  stop();
}

bool Helper::serve(std::span<const int> readable, bool timer_expired) noexcept {
  const auto leaves_tick = [&] { return timer_expired && !is_stopping() && leave_tick_to_poller(); };
  bool left_to_poller = leaves_tick();
  if (readable.empty() && !is_stopping() && !runtime_.management().is_snapshot_due() &&
      (left_to_poller || skip_idle_tick()))
    return true;

  std::shared_ptr<ControlPlane> control;
  Descriptor request;
  {
    const LockGuard guard;
    if (guard.is_nested() || retired_) return false;
    // The poller may have been in one long poll all this tick.
    left_to_poller = left_to_poller || leaves_tick();
    control = runtime_.control_plane();
    if (control && std::ranges::count(readable, control->descriptor().number()) == 0) control.reset();
    // No other thread hears of the connection manager's event.
    if (!serve_engine(readable, timer_expired && !left_to_poller, control ? millisecond : longest_spin))
      return false;
    if (left_to_poller) runtime_.management().update_snapshot();
    if (!is_answering_) request = fabric_.take_request();
    if (request) is_answering_ = true;
  }
  // The connection manager takes its own lock before the engine's, so it is served with ours released.
  if (control) {
    control->serve();
    errno_result([&] { watch_once(control->descriptor().get()); });
  }
  answer_requests(std::move(request));
  return true;
}

// On one thread at a time, so that requests which have waited for a stopped process keep their order.
void Helper::answer_requests(Descriptor request) noexcept {
  while (request) {
    errno_result([&] { runtime_.management().answer(request); });
    const LockGuard guard;
    request = guard.is_nested() || retired_ ? Descriptor() : fabric_.take_request();
    if (!guard.is_nested()) is_answering_ = static_cast<bool>(request);
  }
}

// False if it is time to stop. It spins for no more than `longest`.
bool Helper::serve_engine(std::span<const int> readable, bool runs_tick, Time longest) noexcept {
  // The rings come before the sockets, since a peer is waiting. If the application polls, they are read only
  // once, in `work`: a second reading would send the ACK that the application's reply should piggyback.
  const unsigned packets = fabric_.is_marked_polling() ? 0 : read_links();
  for (const int descriptor : readable) errno_result([&] { fabric_.on_readable(descriptor); });
  if (runs_tick) tick();
  work(packets, longest);
  if (retired_) return false;
  if (runtime_.engine().scheduler().is_ticking() && period_ != policy_.tick_period()) start_ticking();
  if (!is_stopping()) return true;
  hand_counters_to_ledger(runtime_.engine());
  // Packets that a fault rule delays are on the wire already, so they outlast their sender's exit.
  if (runtime_.delays_packets()) start_ticking();
  return runtime_.delays_packets();
}

bool Helper::leave_tick_to_poller() noexcept {
  if (!policy_.leave_tick_to_poller()) return false;
  if (++polled_ticks_ == ticks_before_slowing && period_ < slow_tick) set_timer(slow_tick, slow_tick);
  return true;
}

// Ticks go on for a while after the lock has been split. One with nothing to do must not merge the shards.
bool Helper::skip_idle_tick() noexcept {
  if (!runtime_.lock_unmerged()) return false;
  const bool is_idle = runtime_.is_split() && fabric_.is_idle() && !retired_;
  if (is_idle && !runtime_.engine().scheduler().end_tick()) set_timer(0, 0);
  runtime_.lock().unlock();
  return is_idle && !is_stopping();
}

void Helper::tick() noexcept {
  Scheduler& scheduler = runtime_.engine().scheduler();
  const bool was_slow = polled_ticks_.exchange(0) >= ticks_before_slowing;
  policy_.note_silent_tick();
  const bool was_ticking = scheduler.is_ticking();
  scheduler.end_tick();
  auto deadline = runtime_.run_timers();
  // The queues are at rest now, which is how a program that hangs has left them.
  if (was_ticking && !scheduler.is_ticking()) runtime_.management().note_change();
  deadline = earliest(deadline, runtime_.management().update_snapshot());
  if (!scheduler.is_ticking()) {
    set_timer(deadline ? std::max(*deadline - read_clock(), millisecond) : 0, 0);
  } else if (was_slow) {
    start_ticking();
  }
}

unsigned Helper::read_links() noexcept {
  const bool other_at_work = policy_.set_helper_at_work(true);
  const unsigned packets = fabric_.progress(Link::whole_ring);
  policy_.set_helper_at_work(other_at_work);
  return packets;
}

void Helper::work(unsigned packets, Time longest) noexcept {
  // The other thread is at it, and takes in everything before it sleeps.
  if (policy_.set_helper_at_work(true)) return;
  packets += fabric_.progress(Link::whole_ring);
  if (runtime_.has_napping_pollers()) {
    // Spinning would keep the pollers that are about to be woken from the CPU.
  } else if (packets >= packets_of_a_burst) {
    spin(longest);
  } else if (expects_another_request() && !spin(longest)) {
    requests_to_sleep_through_ = requests_after_a_miss;
  }
  if (fabric_.take_request_for_data()) last_request_for_data_ = read_clock();
  // The application's polls stay counted. Otherwise a stream's doorbells would keep it from ever taking over.
  if (!policy_.is_polling()) fabric_.prepare_to_sleep();
  policy_.set_helper_at_work(false);
  runtime_.wake_napping_pollers();
}

// A peer that follows pointers or spins on a remote lock sends its next read or atomic as soon as it has the
// response.
bool Helper::expects_another_request() noexcept {
  if (!fabric_.has_request_for_data() || read_clock() - last_request_for_data_ > spin_time) return false;
  if (requests_to_sleep_through_ == 0) return true;
  --requests_to_sleep_through_;
  return false;
}

// Spins while packets keep coming. False if nothing came.
bool Helper::spin(Time longest) noexcept {
  const Time start = read_clock();
  Time last_work = start;
  while (!policy_.is_polling() && !runtime_.has_napping_pollers()) {
    runtime_.unlocked([&] {
      runtime_.lock().give_way();
      spin_pause();
    });
    const unsigned more = fabric_.progress(Link::whole_ring);
    const Time now = read_clock();
    if (more != 0) last_work = now;
    if (now - last_work > spin_time || is_stopping() || now - start > longest) break;
    if (now >= next_forestalling_ && runtime_.engine().scheduler().is_ticking() && forestall_tick())
      runtime_.run_timers();
  }
  return last_work != start;
}

}  // namespace verbsmith::soft
