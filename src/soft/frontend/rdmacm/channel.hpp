// Events, and the queue in which they wait for the application.
#pragma once

#include <rdma/rdma_cma.h>
#include <semaphore.h>

#include <list>
#include <memory>
#include <string>
#include <thread>

#include "soft/engine/cm/message.hpp"
#include "soft/os/descriptor.hpp"

namespace verbsmith::soft::cm {

struct Id;

struct Event : rdma_cm_event {
  /// Whose destruction waits for this event's acknowledgement: for a request the listener, else `id`.
  Id* owner = nullptr;
  unsigned epoch = 0;
  PrivateData private_data{};
  /// Becomes the failure detail of the thread that takes the event.
  std::string detail;

  /// Both kinds of parameters begin with the private data.
  void carry(const PrivateData& data, std::uint8_t room);
};

/// Its descriptor is readable exactly while an event is queued. All but `sleep` need the manager's lock.
class Channel : public rdma_event_channel {
 public:
  using Events = std::list<std::unique_ptr<Event>>;

  Channel();
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  void push(Events events);
  /// Null if there is none.
  std::unique_ptr<Event> pop();
  Events extract(const Id& owner);
  [[nodiscard]] bool empty() const { return events_.empty(); }

  /// True if an event of `owner` waits for another thread, which takes this channel's events by blocking.
  [[nodiscard]] bool awaits_other_thread(const Id& owner) const;

  /// False once the application has set O_NONBLOCK.
  [[nodiscard]] bool blocks() const;
  /// Announces a call of `sleep`, which then returns after the next `push`.
  void expect_sleeper() { ++sleepers_; }
  /// Like a blocking `read`, it can be cancelled, and a signal without SA_RESTART makes it return false.
  bool sleep() { return ::sem_wait(&wakeup_) == 0; }

  void close();

 private:
  void leave_parent();
  void clear_if_empty();

  Descriptor counter_;  ///< owns `fd`
  Events events_;
  sem_t wakeup_{};
  unsigned sleepers_ = 0;
  std::thread::id latest_taker_;
  unsigned epoch_;
};

}  // namespace verbsmith::soft::cm
