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
};

constinit thread_local Suspended suspended{};

}  // namespace

Uninterrupted::Uninterrupted() noexcept {
  if (suspended.depth == 0) {
    support::SignalBlock::begin();
    ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &suspended.cancel_state);
  }
  ++suspended.depth;
}

Uninterrupted::~Uninterrupted() {
  if (--suspended.depth != 0) return;
  ::pthread_setcancelstate(suspended.cancel_state, nullptr);
  support::SignalBlock::end();
}

void Uninterrupted::stay_so() noexcept {
  support::SignalBlock::begin();
  suspended.depth = 1;
}

Interruptible::Interruptible() noexcept
    : depth_(std::exchange(suspended.depth, 0)), cancel_state_(suspended.cancel_state) {
  if (depth_ != 0) support::SignalBlock::end();
}

Interruptible::~Interruptible() {
  if (depth_ != 0) support::SignalBlock::begin();
  suspended.depth = depth_;
  suspended.cancel_state = cancel_state_;
}

}  // namespace verbsmith::soft
