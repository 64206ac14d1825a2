// Completion events and asynchronous events, behind a descriptor that is readable while one waits.
#pragma once

#include <infiniband/verbs.h>

#include <mutex>
#include <vector>

#include "soft/engine/queue_index.hpp"
#include "soft/runtime/runtime.hpp"

namespace verbsmith::soft {

/// An object that events name. It cannot be destroyed while the application holds one of them.
class EventSource {
 public:
  void hand_out() noexcept;
  void acknowledge(unsigned count) noexcept;
  /// Lets go of the engine's lock while it waits.
  void await_acknowledgements(Runtime& runtime);

 private:
  unsigned unacknowledged_ = 0;
  unsigned epoch_ = 0;
};

/// All members but `wait` need the engine's lock; for `push`, a shard's will do.
class EventQueue final : private ForkAware {
 public:
  EventQueue();

  void close() noexcept;

  [[nodiscard]] int descriptor() const noexcept { return descriptor_.number(); }

  void push(EventSource& source, const ibv_async_event& event) noexcept;

  /// Drops the events of a source that is going away.
  void withdraw(const EventSource& source) noexcept;

  /// Blocks as a read of the descriptor does, so O_NONBLOCK, signals and pthread_cancel act as they do
  /// with a kernel's device. Returns 0, or -1 with errno set.
  int wait(ibv_async_event& event);

 private:
  struct Entry {
    EventSource* source;  ///< null once withdrawn
    ibv_async_event event;
  };

  void after_fork() noexcept override;
  void drop_taken() noexcept;
  void skip_withdrawn() noexcept;

  std::mutex push_mutex_;
  Descriptor descriptor_;
  std::vector<Entry> entries_;
  std::size_t taken_ = 0;
  std::uint64_t dropped_ = 0;  ///< the position of the first of `entries_`
  QueueIndex<const EventSource*> index_;
};

}  // namespace verbsmith::soft
