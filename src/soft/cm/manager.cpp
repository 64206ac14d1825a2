#include "soft/cm/manager.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>

#include "soft/cm/handshake.hpp"
#include "soft/fault/faults.hpp"

namespace verbsmith::soft::cm {
namespace {

std::atomic<bool> devices_changed = false;
std::atomic<int> doorbell_descriptor = -1;

void note_device_change() noexcept {
  devices_changed = true;
  if (const int doorbell = doorbell_descriptor; doorbell >= 0) ::eventfd_write(doorbell, 1);
}

void add_to_epoll(const FabricFd& epoll, const FabricFd& watched) {
  epoll_event interest{.events = EPOLLIN, .data = {.fd = watched.get()}};
  if (::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, watched.get(), &interest) != 0) refuse_errno("watch a socket");
}

}  // namespace

// Never destroyed: the thread outlives static destructors.
Manager& Manager::get() {
  static Manager* const instance = [] {
    on_device_change(note_device_change);
    auto* manager = new Manager;
    // Registered after the handlers of the verbs and the sockets, whose locks are taken under ours.
    watch_forks();
    ::pthread_atfork([] { ::pthread_mutex_lock(&get().mutex_); },
                     [] { ::pthread_mutex_unlock(&get().mutex_); }, [] { get().reset_in_child(); });
    return manager;
  }();
  return *instance;
}

void Manager::reset_in_child() {
  doorbell_descriptor = -1;
  on_devices_.clear();
  watched_.clear();
  alarms_.clear();
  ::pthread_cond_init(&acknowledged_, nullptr);
  ::pthread_mutex_unlock(&mutex_);
}

Manager::Lock::Lock() {
  Manager& manager = get();
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  ::pthread_mutex_lock(&manager.mutex_);
  if (devices_changed.exchange(false)) manager.catch_up_with_devices();
}

Manager::Lock::~Lock() {
  ::pthread_mutex_unlock(&get().mutex_);
  ::pthread_setcancelstate(cancel_state_, nullptr);
}

void Manager::await_acknowledgements(const Id& id) {
  while (id.unacknowledged > 0) ::pthread_cond_wait(&acknowledged_, &mutex_);
}

void Manager::await_event_thread(const Id& id) {
  using namespace std::chrono_literals;
  for (const auto end = Clock::now() + 250ms;
       !id.synchronous && id.queue->awaits_other_thread(id) && Clock::now() < end;) {
    ::pthread_mutex_unlock(&mutex_);
    std::this_thread::sleep_for(100us);
    ::pthread_mutex_lock(&mutex_);
  }
}

void Manager::acknowledge(Id& owner) {
  if (--owner.unacknowledged == 0) ::pthread_cond_broadcast(&acknowledged_);
}

void Manager::catch_up_with_devices() {
  // A device that cannot be opened now is tried again at the next call.
  if (errno_result([&] { update(devices); }) != 0) devices_changed = true;
  std::erase_if(on_devices_, [](Id* id) {
    if (id->local.device->removed) errno_result([&] { on_removal(*id); });
    return id->local.device->removed;
  });
}

void Manager::follow_device(Id& id) {
  start_thread();
  on_devices_.insert(&id);
}

void Manager::forget(Id& id) {
  id.hang_up();
  cancel_alarm(id);
  on_devices_.erase(&id);
}

void Manager::watch(Id& id) {
  start_thread();
  if (!id.socket || watched_.contains(id.socket.get())) return;
  add_to_epoll(epoll_, id.socket);
  watched_[id.socket.get()] = &id;
}

void Manager::unwatch(Id& id) {
  if (watched_.erase(id.socket.get()) != 0)
    ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, id.socket.get(), nullptr);
}

void Manager::set_alarm(Id& id, std::chrono::milliseconds delay) {
  start_thread();
  cancel_alarm(id);
  id.alarm = Clock::now() + delay;
  const auto entry = alarms_.emplace(*id.alarm, &id).first;
  if (entry == alarms_.begin()) arm_timer();
}

void Manager::cancel_alarm(Id& id) {
  if (id.alarm) alarms_.erase({*std::exchange(id.alarm, std::nullopt), &id});
}

// Setting the timer also makes it unreadable.
void Manager::arm_timer() {
  itimerspec setting{};
  if (!alarms_.empty()) {
    const std::chrono::nanoseconds time = alarms_.begin()->first.time_since_epoch();
    setting.it_value = {time.count() / std::nano::den, time.count() % std::nano::den};
  }
  ::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void Manager::ring_alarms() {
  while (!alarms_.empty() && alarms_.begin()->first <= Clock::now()) {
    Id& id = *alarms_.begin()->second;
    cancel_alarm(id);
    errno_result([&] { on_alarm(id); });
  }
  arm_timer();
}

void Manager::start_thread() {
  if (epoll_) return;
  auto epoll = FabricFd::adopt(::epoll_create1, EPOLL_CLOEXEC);
  if (!epoll) refuse_errno("open an epoll descriptor");
  timer_ = FabricFd::adopt([](int flags) { return ::timerfd_create(CLOCK_MONOTONIC, flags); }, TFD_CLOEXEC);
  if (!timer_) refuse_errno("open a timer");
  add_to_epoll(epoll, timer_);
  doorbell_ = FabricFd::adopt([](int flags) { return ::eventfd(0, flags); }, EFD_CLOEXEC | EFD_NONBLOCK);
  if (!doorbell_) refuse_errno("open an eventfd");
  add_to_epoll(epoll, doorbell_);
  epoll_ = std::move(epoll);

  sigset_t all;
  sigset_t previous;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread{};
  const auto main = [](void* manager) -> void* {
    static_cast<Manager*>(manager)->run();
    return nullptr;
  };
  const int code = ::pthread_create(&thread, nullptr, main, this);
  ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (code != 0) {
    epoll_.reset();
    refuse(code, "the soft device could not start the connection manager's thread");
  }
  doorbell_descriptor = doorbell_.get();
  ::pthread_setname_np(thread, "verbsmith-cm");
  ::pthread_detach(thread);
}

void Manager::run() {
  std::array<epoll_event, 64> ready{};
  for (;;) {
    const int count = ::epoll_wait(epoll_.get(), ready.data(), ready.size(), -1);
    if (count < 0 && errno != EINTR) return;
    // Taking the lock does what the doorbell asks for, so it is silenced first.
    const auto is_doorbell = [&](const epoll_event& event) { return event.data.fd == doorbell_.get(); };
    eventfd_t rings = 0;
    if (std::any_of(ready.begin(), ready.begin() + std::max(count, 0), is_doorbell))
      ::eventfd_read(doorbell_.get(), &rings);
    const Lock lock;
    for (int index = 0; index < count; ++index) {
      const int fd = ready[index].data.fd;
      if (fd == timer_.get()) {
        ring_alarms();
      } else if (const auto entry = watched_.find(fd); entry != watched_.end()) {
        // Whatever fails here, the other connections carry on.
        errno_result([&] { on_readable(*entry->second); });
      }
    }
  }
}

}  // namespace verbsmith::soft::cm
