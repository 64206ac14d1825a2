// The library's mutexes.
#pragma once

#include <pthread.h>

#include <mutex>

#include "support/signal_block.hpp"
#include "verbsmith/poll_state.hpp"

namespace verbsmith::detail {

/// Pauses this thread's extended poll before it waits, since the holder may be waiting for that CQ's lock.
template <typename Mutex>
class Pausing : public Mutex {
 public:
  void lock() {
    if (Mutex::try_lock()) return;
    release_cq_lock();
    Mutex::lock();
  }
};

/// For a mutex that a destructor or a fork handler takes: no signal handler runs while this thread holds it.
template <typename Mutex>
class Uninterrupted {
 public:
  void lock() {
    support::SignalBlock::begin();
    mutex_.lock();
  }
  bool try_lock() {
    support::SignalBlock::begin();
    if (mutex_.try_lock()) return true;
    support::SignalBlock::end();
    return false;
  }
  void unlock() {
    mutex_.unlock();
    support::SignalBlock::end();
  }

 private:
  Pausing<Mutex> mutex_;
};

/// The one `Table` of the process, whose `mutex` is held over a fork. It is never destroyed, since a static
/// handle may outlive any other static.
template <typename Table>
Table& process_wide() {
  static Table* const instance = [] {
    auto* created = new Table;
    const auto unlock = [] { process_wide<Table>().mutex.unlock(); };
    pthread_atfork([] { process_wide<Table>().mutex.lock(); }, unlock, unlock);
    return created;
  }();
  return *instance;
}

}  // namespace verbsmith::detail
