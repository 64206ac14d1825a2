#include "soft/runtime/reactor.hpp"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "soft/os/clock.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

constexpr const char* thread_name = "verbsmith-soft";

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

}  // namespace

Reactor::Reactor()
    : poller_([] { return ::epoll_create1(EPOLL_CLOEXEC); }),
      timer_([] { return ::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); }) {
  if (!poller_ || !timer_) refuse_errno("join the fabric");
  watch(timer_.get());
}

void Reactor::start() {
  if (const int error = start_thread(thread_name))
    refuse(error, "the soft device could not start its helper thread");
  start_thread(thread_name);  // without it, only the worst latency suffers
}

// By edge: each event wakes one thread, and a listener that cannot accept does not spin.
void Reactor::watch(int descriptor) {
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = descriptor}};
  if (::epoll_ctl(poller_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0 && errno != EEXIST) {
    refuse_errno("watch a descriptor");
  }
}

void Reactor::watch_once(int descriptor) {
  epoll_event event{.events = EPOLLIN | EPOLLONESHOT, .data = {.fd = descriptor}};
  const int poller = poller_.get();
  if (::epoll_ctl(poller, EPOLL_CTL_MOD, descriptor, &event) != 0 &&
      ::epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &event) != 0) {
    refuse_errno("watch a descriptor");
  }
}

void Reactor::unwatch(int descriptor) noexcept {
  ::epoll_ctl(poller_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

bool Reactor::set_timer(Time first, Time period) noexcept {
  const itimerspec times{as_timespec(period), as_timespec(first)};
  return ::timerfd_settime(timer_.get(), 0, &times, nullptr) == 0;
}

void Reactor::run() noexcept {
  ask_for_prompt_wakeups();
  std::array<epoll_event, 64> events{};
  std::array<int, events.size()> readable{};
  for (bool goes_on = true; goes_on;) {
    const int count = ::epoll_wait(poller_.get(), events.data(), events.size(), -1);
    // The application has closed the descriptor. Runtime::join starts a new reactor.
    if (count < 0 && errno != EINTR) break;
    std::size_t found = 0;
    bool timer_expired = false;
    for (const epoll_event& event : std::span(events).first(std::max(0, count))) {
      if (event.data.fd != timer_.number()) {
        readable[found++] = event.data.fd;
      } else if (std::uint64_t expiries = 0; ::read(timer_.get(), &expiries, sizeof expiries) > 0) {
        timer_expired = true;
      }
    }
    goes_on = serve(std::span(readable).first(found), timer_expired);
  }
  wake();  // the other thread
}

}  // namespace verbsmith::soft
