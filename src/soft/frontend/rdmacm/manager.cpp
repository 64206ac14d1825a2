#include "soft/frontend/rdmacm/manager.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "soft/frontend/rdmacm/sockets.hpp"
#include "soft/os/clock.hpp"

namespace verbsmith::soft::cm {
namespace {

constinit thread_local bool has_locked_for_fork = false;

}  // namespace

/// An epoll set of the sockets, a timer for the alarms, and a doorbell for changes of the devices.
class Manager::Sources final : public ControlPlane {
 public:
  Sources()
      : poller([] { return ::epoll_create1(EPOLL_CLOEXEC); }),
        timer([] { return ::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC); }),
        doorbell([] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }) {
    if (!poller || !timer || !doorbell) refuse_errno("open the connection manager's descriptors");
    watch(timer);
    watch(doorbell);
  }

  void watch(const Descriptor& watched) const {
    epoll_event interest{.events = EPOLLIN, .data = {.fd = watched.number()}};
    if (::epoll_ctl(poller.get(), EPOLL_CTL_ADD, watched.get(), &interest) != 0)
      refuse_errno("watch a socket");
  }

  [[nodiscard]] bool has_descriptors() const noexcept {
    return poller.get() >= 0 && timer.get() >= 0 && doorbell.get() >= 0;
  }

  [[nodiscard]] const Descriptor& descriptor() const noexcept override { return poller; }

  void serve() noexcept override {
    std::array<epoll_event, 64> events{};
    const int count = ::epoll_wait(poller.get(), events.data(), events.size(), 0);
    const auto ready = std::span(events).first(std::max(count, 0));
    // Taking the lock does what the doorbell asks for, so it is silenced first.
    eventfd_t rings = 0;
    if (std::ranges::any_of(ready, [&](const auto& event) { return event.data.fd == doorbell.number(); }))
      ::eventfd_read(doorbell.get(), &rings);
    errno_result([&] {
      const Lock lock;
      if (get().sources_.get() != this) return;
      for (const epoll_event& event : ready) get().serve(event.data.fd);
    });
  }

  void on_partition() noexcept override { get().on_device_restored(); }
  void catch_up() override { const Lock lock; }

  const Descriptor poller;
  const Descriptor timer;
  const Descriptor doorbell;
};

Manager::Manager() {
  update(devices);
  const ControlGuard guard;
  for (soft::Device& device : guard.engine().devices()) device.add_listener(*this);
  devices_changed_ = true;  // perhaps since the update
}

void Manager::on_device_event(ibv_event_type /*event*/, std::uint8_t /*port*/) noexcept {
  on_device_restored();
}

// This runs under the engine's lock, which must not be held while ours is taken.
void Manager::on_device_restored() noexcept {
  devices_changed_ = true;
  if (sources_) ::eventfd_write(sources_->doorbell.get(), 1);
}

// Never destroyed: the application may still need it in its destructors.
Manager& Manager::get() {
  static Manager* const instance = [] {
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
  if (!Runtime::is_interrupted()) {
    has_locked_for_fork = ::pthread_mutex_lock(&mutex_) == 0;
    return;
  }
  // A holder that does not let go is waiting for the interrupted verb, and so is between two of its changes.
  const timespec deadline = as_timespec(read_clock(CLOCK_REALTIME) + 20 * millisecond);
  has_locked_for_fork = ::pthread_mutex_timedlock(&mutex_, &deadline) == 0;
}

void Manager::reset_in_child() {
  sources_.reset();
  on_devices_.clear();
  watched_.clear();
  alarms_.clear();
  cut_off_sockets_.clear();
  ::pthread_cond_init(&acknowledged_, nullptr);
  has_locked_for_fork ? ::pthread_mutex_unlock(&mutex_) : ::pthread_mutex_init(&mutex_, nullptr);
}

Manager::Lock::Lock() {
  refuse_if_interrupted();
  Manager& manager = get();
  ::pthread_mutex_lock(&manager.mutex_);
  if (manager.devices_changed_.exchange(false)) manager.catch_up_with_devices();
}

Manager::Lock::~Lock() { ::pthread_mutex_unlock(&get().mutex_); }

void Manager::await_acknowledgements(const Id& id) {
  while (id.unacknowledged > 0) {
    const Interruptible interruptible;
    ::pthread_cond_wait(&acknowledged_, &mutex_);
  }
}

void Manager::await_event_thread(const Id& id) {
  for (const Time end = read_clock() + 250 * millisecond;
       !id.synchronous && id.queue->awaits_other_thread(id) && read_clock() < end;) {
    ::pthread_mutex_unlock(&mutex_);
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    ::pthread_mutex_lock(&mutex_);
  }
}

void Manager::acknowledge(Id& owner) {
  if (--owner.unacknowledged == 0) ::pthread_cond_broadcast(&acknowledged_);
}

void Manager::catch_up_with_devices() {
  // A device that cannot be opened now is tried again at the next call.
  if (errno_result([&] { update(devices); }) != 0) devices_changed_ = true;
  std::erase_if(on_devices_, [](Id* id) {
    if (id->local.device->removed) errno_result([&] { on_removal(*id); });
    return id->local.device->removed;
  });
  if (errno_result([&] { update_cuts(); }) != 0) devices_changed_ = true;
}

void Manager::update_cuts() {
  const Partitions partitions;
  for (Id* id : on_devices_) {
    if (id->socket && id->state() != State::listening) set_cut(*id, partitions.notice_for(id->way()));
  }
  std::erase_if(cut_off_sockets_, [&](const auto& entry) {
    if (partitions.cut(entry.second)) return false;
    send_notice(entry.first, Message::Kind::healed);
    return true;
  });
}

void Manager::follow_device(Id& id) {
  open_sources();
  on_devices_.insert(&id);
}

void Manager::forget(Id& id) {
  if (id.backlog != 0) {
    const LockGuard guard;
    if (!guard.is_nested()) {
      guard.runtime().management().remove_listener(&id);
      guard.runtime().note_change();
    }
  }
  id.hang_up();
  cancel_alarm(id);
  on_devices_.erase(&id);
}

void Manager::watch(Id& id) {
  if (!id.socket || id.watched_as >= 0) return;
  open_sources();
  sources_->watch(id.socket);
  watched_[id.socket.number()] = &id;
  id.watched_as = id.socket.number();
}

void Manager::unwatch(Id& id) noexcept {
  // If the application has closed the socket, its number may be another id's by now.
  const auto entry = watched_.find(std::exchange(id.watched_as, -1));
  if (entry == watched_.end() || entry->second != &id) return;
  watched_.erase(entry);
  ::epoll_ctl(sources_->poller.get(), EPOLL_CTL_DEL, id.socket.get(), nullptr);
}

void Manager::set_alarm(Id& id, Time delay) {
  open_sources();
  cancel_alarm(id);
  id.alarm = read_clock() + delay;
  const auto entry = alarms_.emplace(*id.alarm, &id).first;
  if (entry == alarms_.begin()) arm_timer();
}

void Manager::cancel_alarm(Id& id) {
  if (id.alarm) alarms_.erase({*std::exchange(id.alarm, std::nullopt), &id});
}

// Setting the timer also makes it unreadable.
void Manager::arm_timer() {
  itimerspec setting{};
  if (!alarms_.empty()) setting.it_value = as_timespec(alarms_.begin()->first);
  ::timerfd_settime(sources_->timer.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void Manager::ring_alarms() {
  while (!alarms_.empty() && alarms_.begin()->first <= read_clock()) {
    Id& id = *alarms_.begin()->second;
    cancel_alarm(id);
    errno_result([&] { on_alarm(id); });
  }
  arm_timer();
}

// The application may have closed the descriptors of earlier ones.
void Manager::open_sources() {
  auto sources = sources_;
  if (!sources || !sources->has_descriptors()) {
    sources = std::make_shared<Sources>();
    std::erase_if(watched_, [](const auto& entry) { return entry.second->socket.get() < 0; });
    for (const auto& [number, id] : watched_) sources->watch(id->socket);
  }
  const ControlGuard guard;
  guard.runtime().set_control_plane(sources);
  if (std::exchange(sources_, sources) != sources) arm_timer();
}

void Manager::serve(int descriptor) {
  if (descriptor == sources_->timer.number()) {
    ring_alarms();
  } else if (const auto entry = watched_.find(descriptor); entry != watched_.end()) {
    // Whatever fails here, the other connections carry on.
    errno_result([&] { on_readable(*entry->second); });
  }
}

}  // namespace verbsmith::soft::cm
