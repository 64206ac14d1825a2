#include "soft/cm/manager.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "soft/cm/handshake.hpp"
#include "soft/fault/faults.hpp"

namespace verbsmith::soft::cm {
namespace {

std::atomic<bool> devices_changed = false;
const Descriptor* doorbell = nullptr;  ///< the running reactor's; the node's lock guards it
constinit thread_local bool has_locked_for_fork = false;

void note_device_change() noexcept {
  devices_changed = true;
  if (doorbell != nullptr) ::eventfd_write(doorbell->get(), 1);
}

}  // namespace

/// The thread that waits for sockets and alarms.
class Manager::Reactor final : public Worker {
 public:
  Reactor()
      : poller([] { return ::epoll_create1(EPOLL_CLOEXEC); }),
        timer([] { return ::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC); }),
        bell([] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }) {
    if (!poller || !timer || !bell) refuse_errno("open the connection manager's descriptors");
    watch(timer);
    watch(bell);
  }

  void watch(const Descriptor& watched) const {
    epoll_event interest{.events = EPOLLIN, .data = {.fd = watched.number()}};
    if (::epoll_ctl(poller.get(), EPOLL_CTL_ADD, watched.get(), &interest) != 0)
      refuse_errno("watch a socket");
  }

  [[nodiscard]] bool has_descriptors() const noexcept {
    return poller.get() >= 0 && timer.get() >= 0 && bell.get() >= 0;
  }

  const Descriptor poller;
  const Descriptor timer;
  const Descriptor bell;

 private:
  void run() noexcept override {
    std::array<epoll_event, 64> events{};
    while (!is_stopping()) {
      const int count = ::epoll_wait(poller.get(), events.data(), events.size(), -1);
      // The application has closed the descriptor. The next id starts a new reactor.
      if (count < 0 && errno != EINTR) return;
      const auto ready = std::span(events).first(std::max(count, 0));
      // Taking the lock does what the bell asks for, so it is silenced first.
      eventfd_t rings = 0;
      if (std::ranges::any_of(ready, [&](const auto& event) { return event.data.fd == bell.number(); }))
        ::eventfd_read(bell.get(), &rings);
      errno_result([&] {
        const Lock lock;
        if (is_stopping()) return;
        for (const epoll_event& event : ready) get().serve(event.data.fd);
      });
    }
  }

  bool wake() noexcept override { return ::eventfd_write(bell.get(), 1) == 0; }
};

// Never destroyed: the application may still need it in its destructors.
Manager& Manager::get() {
  static Manager* const instance = [] {
    on_device_change(note_device_change);
    auto* manager = new Manager;
    // Registered after the handlers of the verbs, whose locks are taken under ours.
    ::pthread_atfork([] { get().lock_for_fork(); },
                     [] {
                       if (has_locked_for_fork) ::pthread_mutex_unlock(&get().mutex_);
                     },
                     [] { get().reset_in_child(); });
    return manager;
  }();
  return *instance;
}

void Manager::lock_for_fork() {
  if (!Node::is_interrupted()) {
    has_locked_for_fork = ::pthread_mutex_lock(&mutex_) == 0;
    return;
  }
  // A holder that does not let go is waiting for the interrupted verb, and so is between two of its changes.
  const Time time = read_clock(CLOCK_REALTIME) + 20 * millisecond;
  const timespec deadline{time / second, time % second};
  has_locked_for_fork = ::pthread_mutex_timedlock(&mutex_, &deadline) == 0;
}

void Manager::reset_in_child() {
  doorbell = nullptr;
  reactor_.reset();
  on_devices_.clear();
  watched_.clear();
  alarms_.clear();
  ::pthread_cond_init(&acknowledged_, nullptr);
  has_locked_for_fork ? ::pthread_mutex_unlock(&mutex_) : ::pthread_mutex_init(&mutex_, nullptr);
}

Manager::Lock::Lock() {
  refuse_if_interrupted();
  Manager& manager = get();
  ::pthread_mutex_lock(&manager.mutex_);
  if (devices_changed.exchange(false)) manager.catch_up_with_devices();
}

Manager::Lock::~Lock() { ::pthread_mutex_unlock(&get().mutex_); }

void Manager::await_acknowledgements(const Id& id) {
  while (id.unacknowledged > 0) {
    const Interruptible interruptible;
    ::pthread_cond_wait(&acknowledged_, &mutex_);
  }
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
  if (!id.socket || id.watched_as >= 0) return;
  reactor_->watch(id.socket);
  watched_[id.socket.number()] = &id;
  id.watched_as = id.socket.number();
}

void Manager::unwatch(Id& id) {
  // If the application has closed the socket, its number may be another id's by now.
  const auto entry = watched_.find(std::exchange(id.watched_as, -1));
  if (entry == watched_.end() || entry->second != &id) return;
  watched_.erase(entry);
  ::epoll_ctl(reactor_->poller.get(), EPOLL_CTL_DEL, id.socket.get(), nullptr);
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
  ::timerfd_settime(reactor_->timer.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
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
  if (reactor_ && reactor_->has_descriptors()) return;
  auto reactor = std::make_shared<Reactor>();
  std::erase_if(watched_, [](const auto& entry) { return entry.second->socket.get() < 0; });
  for (const auto& [number, id] : watched_) reactor->watch(id->socket);
  if (const int code = reactor->start_thread("verbsmith-cm"))
    refuse(code, "the soft device could not start the connection manager's thread");
  if (reactor_) reactor_->stop();
  const Turn turn;
  doorbell = &reactor->bell;
  reactor_ = std::move(reactor);
  arm_timer();
}

void Manager::serve(int descriptor) {
  if (descriptor == reactor_->timer.number()) {
    ring_alarms();
  } else if (const auto entry = watched_.find(descriptor); entry != watched_.end()) {
    // Whatever fails here, the other connections carry on.
    errno_result([&] { on_readable(*entry->second); });
  }
}

}  // namespace verbsmith::soft::cm
