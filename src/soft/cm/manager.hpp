// What a process has once: the lock, the devices, and a thread that does the part of the kernel.
#pragma once

#include <pthread.h>

#include <chrono>
#include <memory>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "soft/cm/id.hpp"
#include "soft/fault/call.hpp"

namespace verbsmith::soft::cm {

class Manager {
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

  /// Has the thread call `on_readable` while the id's socket is readable.
  void watch(Id& id);
  void unwatch(Id& id);

  /// Has the thread call `on_alarm` once, after `delay`.
  void set_alarm(Id& id, std::chrono::milliseconds delay);
  void cancel_alarm(Id& id);

  /// Has the id told if its device is removed.
  void follow_device(Id& id);
  void forget(Id& id);

  Devices devices;
  std::unordered_map<const rdma_event_channel*, std::shared_ptr<Channel>> channels;
  /// Programs destroy a blocking channel while a thread of theirs loops on it. The latest such channel is
  /// kept, so that the thread sleeps on whether or not it was already inside its call.
  std::shared_ptr<Channel> retired_channel;

 private:
  using Clock = std::chrono::steady_clock;

  class Reactor;

  Manager() { update(devices); }
  void catch_up_with_devices();
  void start_thread();
  void serve(int descriptor);
  void ring_alarms();
  void arm_timer();
  void lock_for_fork();
  void reset_in_child();

  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t acknowledged_ = PTHREAD_COND_INITIALIZER;
  std::shared_ptr<Reactor> reactor_;
  std::unordered_set<Id*> on_devices_;
  std::unordered_map<int, Id*> watched_;
  std::set<std::pair<Clock::time_point, Id*>> alarms_;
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
