// The library's mutexes.
#pragma once

#include <mutex>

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

}  // namespace verbsmith::detail
