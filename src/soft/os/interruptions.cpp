#include "soft/os/interruptions.hpp"

#include <pthread.h>

#include <utility>

#include "support/signal_block.hpp"

namespace verbsmith::soft {
namespace {

/// How the application had set this thread up, outside the outermost Uninterrupted.
struct Suspended {
  unsigned depth;
  int cancel_state;
  sigset_t mask;
};

constinit thread_local Suspended suspended{};

void suspend() noexcept { support::block_signals(suspended.mask); }

// From a copy, since a handler that was waiting may suspend again.
void resume() noexcept {
  const sigset_t mask = suspended.mask;
  ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

}  // namespace

Uninterrupted::Uninterrupted() noexcept {
  if (suspended.depth == 0) {
    suspend();
    ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &suspended.cancel_state);
  }
  ++suspended.depth;
}

Uninterrupted::~Uninterrupted() {
  if (--suspended.depth != 0) return;
  ::pthread_setcancelstate(suspended.cancel_state, nullptr);
  resume();
}

void Uninterrupted::stay_so() noexcept { suspended.depth = 1; }

Interruptible::Interruptible() noexcept
    : depth_(std::exchange(suspended.depth, 0)), cancel_state_(suspended.cancel_state) {
  if (depth_ != 0) resume();
}

Interruptible::~Interruptible() {
  if (depth_ != 0) suspend();
  suspended.depth = depth_;
  suspended.cancel_state = cancel_state_;
}

}  // namespace verbsmith::soft
