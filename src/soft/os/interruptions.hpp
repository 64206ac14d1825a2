// Signals and thread cancellation, which wait for the end of a control call as they wait for a system call.
#pragma once

namespace verbsmith::soft {

/// Puts off pthread_cancel, which would unwind from a system call made under a lock, and signal handlers,
/// which may call `exit` or `fork` and so come back for that lock.
class Uninterrupted {
 public:
  Uninterrupted() noexcept;
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;
  ~Uninterrupted();

  /// For a thread that was started in such a scope, and keeps its signal mask for life.
  static void stay_so() noexcept;
};

/// Lets signals in again, for a wait that may be long. The caller must have let go of its lock.
class Interruptible {
 public:
  Interruptible() noexcept;
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  unsigned depth_;
  int cancel_state_;
};

}  // namespace verbsmith::soft
