// Keeps signal handlers out of a stretch of code.
#pragma once

namespace verbsmith::support {

/// Defers this thread's signals. A handler that calls `exit` runs the destructors of static objects, and one
/// that calls `fork` runs fork handlers, on top of whatever it interrupted. The outermost block costs two
/// system calls, and those within it none.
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
