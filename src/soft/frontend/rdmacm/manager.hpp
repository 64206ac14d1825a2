// What a process has once: the lock, the devices, and the sockets and alarms that the runtime's reactor
// serves in place of a kernel.
#pragma once

#include <pthread.h>

#include <memory>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/rdmacm/id.hpp"

namespace verbsmith::soft::cm {

class Manager final : private DeviceListener {
 public:
  /// Opens the devices at first use.
  static Manager& get();

  /// Also brings `devices` up to date. Refuses in a signal handler that has interrupted a verb.
  class Lock : private Uninterrupted {
   public:
    Lock();
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();
  };

  /// Lets go of the lock until the application has acknowledged every event that it took for `id`.
  void await_acknowledgements(const Id& id);
  /// An event thread that has seen its descriptor readable would block for ever if the event vanished, so
  /// this lets go of the lock for a moment until it has taken the id's events.
  void await_event_thread(const Id& id);
  void acknowledge(Id& owner);

  /// Has the reactor call `on_readable` while the id's socket is readable.
  void watch(Id& id);
  void unwatch(Id& id) noexcept;

  /// Has the reactor call `on_alarm` once, after `delay`.
  void set_alarm(Id& id, Time delay);
  void cancel_alarm(Id& id);

  /// Keeps the socket of a connection that has ended behind a cut, so that the peer hears of it afterwards.
  void close_when_healed(Descriptor socket, const Way& way) {
    cut_off_sockets_.emplace_back(std::move(socket), way);
  }

  /// Has the id told if its device is removed.
  void follow_device(Id& id);
  void forget(Id& id);

  Devices devices;
  std::unordered_map<const rdma_event_channel*, std::shared_ptr<Channel>> channels;
  /// Programs destroy a blocking channel while a thread of theirs loops on it. The latest such channel is
  /// kept, so that the thread sleeps on whether or not it was already inside its call.
  std::shared_ptr<Channel> retired_channel;

 private:
  class Sources;

  Manager();
  void on_device_event(ibv_event_type event, std::uint8_t port) noexcept override;
  void on_device_restored() noexcept override;
  void catch_up_with_devices();
  void update_cuts();
  void open_sources();
  void serve(int descriptor);
  void ring_alarms();
  void arm_timer();
  void lock_for_fork();
  void reset_in_child();

  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t acknowledged_ = PTHREAD_COND_INITIALIZER;
  std::shared_ptr<Sources> sources_;  ///< changes only under both locks
  std::atomic<bool> devices_changed_ = false;
  std::unordered_set<Id*> on_devices_;
  std::unordered_map<int, Id*> watched_;
  std::set<std::pair<Time, Id*>> alarms_;
  std::vector<std::pair<Descriptor, Way>> cut_off_sockets_;
};

/// Runs `body(Id&)` under the lock, for a C function that returns 0, or -1 with errno set.
template <typename Body>
int with_id(const char* call, rdma_cm_id* handle, Body&& body) noexcept {
  return minus_one_result({call, handle}, [&] {
    const Manager::Lock lock;
    std::forward<Body>(body)(Id::of(handle));
  });
}

}  // namespace verbsmith::soft::cm
