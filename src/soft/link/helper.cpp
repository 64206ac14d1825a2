#include "soft/link/helper.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace verbsmith::soft {
namespace {

constexpr Time tick = millisecond;
constexpr Time accept_retry = 100 * millisecond;
// In a stream, the next packet comes sooner than a sleep and a wake-up would take.
constexpr unsigned packets_of_a_stream = 4;
constexpr Time linger_time = 50 * microsecond;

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

void add_to_poller(const FabricFd& poller, int descriptor, std::uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = descriptor}};
  if (::epoll_ctl(poller.get(), EPOLL_CTL_ADD, descriptor, &event) != 0 && errno != EEXIST) {
    refuse_errno("watch a descriptor");
  }
}

}  // namespace

Helper::Helper(Node& node, FabricFd listener)
    : node_(node),
      listener_(std::move(listener)),
      poller_(FabricFd::adopt(::epoll_create1, EPOLL_CLOEXEC)),
      alarm_(FabricFd::adopt([](int flags) { return ::eventfd(0, flags); }, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!poller_ || !alarm_ || ::listen(listener_.get(), SOMAXCONN) != 0) refuse_errno("join the fabric");
  // By edge: the alarm then needs no reading, and a listener that cannot accept does not spin.
  add_to_poller(poller_, listener_.get(), EPOLLIN | EPOLLET);
  add_to_poller(poller_, alarm_.get(), EPOLLIN | EPOLLET);
}

std::shared_ptr<Helper> Helper::start(Node& node, FabricFd listener) {
  auto helper = std::make_shared<Helper>(node, std::move(listener));
  // The thread inherits a full mask, so the application's signals go to its own threads.
  sigset_t all;
  sigset_t previous;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread{};
  const int error = ::pthread_create(
      &thread, nullptr, [](void* self) -> void* { static_cast<Helper*>(self)->run(); }, helper.get());
  ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (error != 0) refuse(error, "the soft device could not start its helper thread");
  ::pthread_detach(thread);
  return helper;
}

void Helper::watch(int descriptor) { add_to_poller(poller_, descriptor, EPOLLIN); }

// The raw system call, because write() is a point of cancellation.
void Helper::wake() noexcept {
  const std::uint64_t one = 1;
  ::syscall(SYS_write, alarm_.get(), &one, sizeof one);
}

void Helper::run() noexcept {
  ::pthread_setname_np(::pthread_self(), "verbsmith-soft");
  ask_for_prompt_wakeups();
  std::array<epoll_event, 64> events{};
  Time next_tick = 0;
  for (int sleep_ms = -1;;) {
    const int count = std::max(0, ::epoll_wait(poller_.get(), events.data(), events.size(), sleep_ms));
    const Time now = read_clock();
    const bool ticked = now >= next_tick;
    if (ticked) next_tick = now + tick;
    const bool polled = ticked && node_.polled_.exchange(false, std::memory_order_relaxed);
    if (polled) {
      node_.timers_due_.store(true, std::memory_order_relaxed);
      sleep_ms = 1;
      if (count == 0) continue;
    }

    const Turn turn;
    for (const auto& event : std::span(events).first(count)) errno_result([&] { handle(event.data.fd); });
    if (ticked && !polled) {
      node_.attended_ = false;
      if (node_.busy_ticks_ > 0) --node_.busy_ticks_;
      if (accept_failed_) errno_result([&] { accept_links(); });
      deadline_ = node_.run_timers(now);
    }
    work();
    sleep_ms = next_sleep(now);
  }
}

void Helper::handle(int descriptor) {
  if (descriptor == listener_.get()) return accept_links();

  const auto link = std::ranges::find(node_.links_, descriptor, &Link::descriptor);
  if (link != node_.links_.end()) {
    if ((*link)->hear_bell()) return;
    // Closing is not enough while a child between fork and exec has the socket too.
    ::epoll_ctl(poller_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
    return node_.drop_link(**link);
  }

  const auto waiting = std::ranges::find(awaiting_offer_, descriptor, &FabricFd::get);
  if (waiting == awaiting_offer_.end()) return;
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

void Helper::work() noexcept {
  unsigned packets = node_.progress(Link::whole_ring);
  const Time start = packets == 0 ? 0 : read_clock();
  // Stay with a stream, but go back to the sockets and timers once a tick.
  for (Time last_work = start; packets >= packets_of_a_stream && !node_.attended_;) {
    node_.lock().unlock();
    node_.lock().give_way();
    spin_pause();
    node_.lock().lock();
    const unsigned more = node_.progress(Link::whole_ring);
    const Time now = read_clock();
    if (more != 0) last_work = now;
    if (now - last_work > linger_time || now - start > tick) break;
  }
  if (!node_.attended_) node_.rest();
}

int Helper::next_sleep(Time now) noexcept {
  node_.ticking_ = node_.attended_ || node_.busy_ticks_ > 0;
  if (node_.ticking_) return 1;
  auto deadline = deadline_;
  if (accept_failed_) deadline = std::min(deadline.value_or(now + accept_retry), now + accept_retry);
  if (!deadline) return -1;
  return static_cast<int>(std::clamp<Time>((*deadline - now + tick - 1) / millisecond, 1, 60'000));
}

}  // namespace verbsmith::soft
