// Keeps signal handlers out of a stretch of code.
#pragma once

#include <csignal>

namespace verbsmith::support {

/// Blocks all of this thread's signals but those that report a fault: Linux kills a thread that has blocked
/// the signal of its fault, without running the program's handler.
void block_signals(sigset_t& previous) noexcept;

/// Defers this thread's signals, for two system calls. A handler that calls `exit` runs the destructors of
/// static objects, and one that calls `fork` runs fork handlers, on top of whatever it interrupted.
class SignalBlock {
 public:
  SignalBlock() noexcept { begin(); }
  SignalBlock(const SignalBlock&) = delete;
  SignalBlock& operator=(const SignalBlock&) = delete;
  ~SignalBlock() { end(); }

  /// These count, so blocks may end in any order.
  static void begin() noexcept;
  static void end() noexcept;
};

}  // namespace verbsmith::support
