#include "soft/link/helper.hpp"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>

namespace verbsmith::soft {
namespace {

constexpr const char* thread_name = "verbsmith-soft";
constexpr Time tick = millisecond;
// Each tick interrupts the application, which on a virtual machine costs a steady poller several percent.
constexpr Time slow_tick = 4 * millisecond;
constexpr unsigned ticks_before_slowing = 16;
constexpr Time accept_retry = 100 * millisecond;
// In a stream, the next packet comes sooner than a sleep and a wake-up would take.
constexpr unsigned packets_of_a_burst = 4;
constexpr Time linger_time = 50 * microsecond;
// Waiting in vain may mean that the peer needs this very CPU to ask again.
constexpr unsigned questions_after_a_miss = 64;

// From Linux 6.12, a thread with a short time slice preempts a spinning one as soon as it wakes.
// Older kernels ignore the request.
void ask_for_prompt_wakeups() {
  struct {
    std::uint32_t size;
    std::uint32_t policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime;
    std::uint64_t deadline;
    std::uint64_t period;
  } attributes{};
  if (::syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  if (attributes.policy != SCHED_OTHER) return;
  attributes.runtime = 100 * microsecond;
  ::syscall(SYS_sched_setattr, 0, &attributes, 0);
}

// By edge: each event wakes one thread, and a listener that cannot accept does not spin.
void add_to_poller(const Descriptor& poller, int descriptor) {
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = descriptor}};
  if (::epoll_ctl(poller.get(), EPOLL_CTL_ADD, descriptor, &event) != 0 && errno != EEXIST) {
    refuse_errno("watch a descriptor");
  }
}

}  // namespace

Helper::Helper(Node& node, Descriptor listener)
    : node_(node),
      listener_(std::move(listener)),
      poller_([] { return ::epoll_create1(EPOLL_CLOEXEC); }),
      clock_([] { return ::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); }) {
  if (!poller_ || !clock_ || ::listen(listener_.get(), SOMAXCONN) != 0) refuse_errno("join the fabric");
  add_to_poller(poller_, listener_.get());
  add_to_poller(poller_, clock_.get());
}

std::shared_ptr<Helper> Helper::start(Node& node, Descriptor listener) {
  auto helper = std::make_shared<Helper>(node, std::move(listener));
  if (const int error = helper->start_thread(thread_name))
    refuse(error, "the soft device could not start its helper thread");
  helper->start_thread(thread_name);  // without it, only the worst latency suffers
  return helper;
}

bool Helper::has_descriptors() const noexcept {
  return listener_.get() >= 0 && poller_.get() >= 0 && clock_.get() >= 0;
}

void Helper::retire() noexcept {
  retired_ = true;
  listener_.reset();
  awaiting_offer_.clear();
  stop();
}

bool Helper::wake() noexcept { return set_clock(1, 0); }

void Helper::watch(int descriptor) { add_to_poller(poller_, descriptor); }

// A `first` of 0 stops the clock.
bool Helper::set_clock(Time first, Time period) noexcept {
  const itimerspec times{{period / second, period % second}, {first / second, first % second}};
  return ::timerfd_settime(clock_.get(), 0, &times, nullptr) == 0;
}

// Where many processes share a CPU, their ticks together would take all of it, and a poller that is only
// waiting for its turn would count as gone.
Time Helper::tick_for_crowd() const noexcept {
  constexpr Time longest_tick = 32 * tick;
  if (!node_.crowded_) return tick;
  return std::clamp(tick * std::ssize(node_.links_) / node_.processors_.count(), tick, longest_tick);
}

void Helper::start_ticking() noexcept {
  period_ = tick_for_crowd();
  set_clock(period_, period_);
}

void Helper::run() noexcept {
  ask_for_prompt_wakeups();
  std::array<epoll_event, 64> events{};
  for (;;) {
    const int count = ::epoll_wait(poller_.get(), events.data(), events.size(), -1);
    // The application has closed the descriptor. Node::join starts anew.
    if (count < 0 && errno != EINTR) break;
    if (!serve(std::span(events).first(std::max(0, count)))) break;
  }
  wake();  // the other thread
}

// False if it is time to stop.
bool Helper::serve(std::span<const epoll_event> ready) noexcept {
  std::uint64_t ticks = 0;
  const bool ticked =
      std::ranges::any_of(ready, [&](const auto& event) { return event.data.fd == clock_.number(); }) &&
      ::read(clock_.get(), &ticks, sizeof ticks) > 0;
  const bool left_to_poller = ticked && !is_stopping() && leave_tick_to_poller();
  if (left_to_poller && ready.size() == 1 && !is_stopping()) return true;

  const Turn turn;
  if (retired_) return false;
  // Before the sockets are read, since a peer is waiting. Not for an application that polls: the second
  // pass would send an acknowledgement that should ride with its reply.
  const unsigned packets = node_.shown_attended_ ? 0 : take_in();
  for (const auto& event : ready) errno_result([&] { handle(event.data.fd); });
  if (ticked && !left_to_poller) tick_unattended();
  work(packets);
  if (node_.ticking_ && period_ != tick_for_crowd() && !retired_) start_ticking();
  if (!is_stopping()) return true;
  // Packets that a fault rule delays are on the wire already, so they outlast their sender's exit.
  const bool has_packets = node_.disturbance_ != nullptr && node_.disturbance_->holds_packets();
  if (has_packets) start_ticking();
  return has_packets && !retired_;
}

// Without the lock, so that a tick never stalls a poller. False if the application has not polled.
bool Helper::leave_tick_to_poller() noexcept {
  if (!node_.polled_.exchange(false, std::memory_order_relaxed)) return false;
  node_.timers_due_.store(true, std::memory_order_relaxed);
  if (++polled_ticks_ == ticks_before_slowing && period_ < slow_tick) set_clock(slow_tick, slow_tick);
  return true;
}

void Helper::tick_unattended() noexcept {
  const bool was_slow = polled_ticks_.exchange(0) >= ticks_before_slowing;
  node_.attended_ = node_.polled_ = false;
  if (node_.busy_ticks_ > 0) --node_.busy_ticks_;
  if (accept_failed_) errno_result([&] { accept_links(); });
  const Time now = read_clock();
  auto deadline = node_.run_timers(now);
  if (node_.busy_ticks_ > 0) {
    if (was_slow) start_ticking();
    return;
  }
  if (accept_failed_) deadline = std::min(deadline.value_or(now + accept_retry), now + accept_retry);
  node_.ticking_ = false;
  set_clock(deadline ? std::max(*deadline - now, tick) : 0, 0);
}

void Helper::handle(int descriptor) {
  if (descriptor == listener_.number()) {
    if (errno_result([&] { accept_links(); }) != 0) node_.keep_ticking();
    return;
  }

  const auto link = std::ranges::find(node_.links_, descriptor, &Link::descriptor);
  if (link != node_.links_.end()) {
    if ((*link)->hear_bell()) return;
    // Closing is not enough while a child between fork and exec has the socket too.
    ::epoll_ctl(poller_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
    return node_.drop_link(**link);
  }

  const auto waiting = std::ranges::find(awaiting_offer_, descriptor, &Descriptor::number);
  // The other thread may have dealt with the event, and its descriptor may be a new socket's by now.
  if (waiting == awaiting_offer_.end()) return;
  pollfd offer{waiting->get(), POLLIN};
  if (::poll(&offer, 1, 0) != 1) return;
  ::epoll_ctl(poller_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
  auto socket = std::move(*waiting);
  awaiting_offer_.erase(waiting);
  node_.add_link(Link::take_up(std::move(socket), node_.slot_));
}

void Helper::accept_links() {
  accept_failed_ = true;
  while (auto socket = accept_member(listener_)) {
    watch(socket.get());
    awaiting_offer_.push_back(std::move(socket));
  }
  accept_failed_ = false;
}

unsigned Helper::take_in() noexcept {
  const bool other_at_work = std::exchange(node_.helper_at_work_, true);
  const unsigned packets = node_.progress(Link::whole_ring);
  node_.helper_at_work_ = other_at_work;
  return packets;
}

void Helper::work(unsigned packets) noexcept {
  // The other thread is at it, and takes in everything before it sleeps.
  if (std::exchange(node_.helper_at_work_, true)) return;
  packets += node_.progress(Link::whole_ring);
  if (packets >= packets_of_a_burst) {
    linger();
  } else if (expects_another_question() && !linger()) {
    questions_to_sit_out_ = questions_after_a_miss;
  }
  if (std::exchange(node_.was_asked_for_data_, false)) last_question_ = read_clock();
  if (!node_.attended_) node_.rest();
  node_.helper_at_work_ = false;
}

// A peer that follows pointers or spins on a remote lock asks again as soon as it has its answer.
bool Helper::expects_another_question() noexcept {
  if (!node_.was_asked_for_data_ || read_clock() - last_question_ > linger_time) return false;
  if (questions_to_sit_out_ == 0) return true;
  --questions_to_sit_out_;
  return false;
}

// Stays with a stream, but goes back to the sockets and timers once a tick. False if nothing came.
bool Helper::linger() noexcept {
  const Time start = read_clock();
  Time last_work = start;
  while (!node_.attended_) {
    node_.lock().unlock();
    node_.lock().give_way();
    spin_pause();
    node_.lock().lock();
    const unsigned more = node_.progress(Link::whole_ring);
    const Time now = read_clock();
    if (more != 0) last_work = now;
    if (now - last_work > linger_time || now - start > tick) break;
  }
  return last_work != start;
}

}  // namespace verbsmith::soft
