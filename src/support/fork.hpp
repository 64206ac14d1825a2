// Tells the objects that this process made from those that it inherited over fork.
#pragma once

namespace verbsmith::support {

/// The number of forks between the program's start and this process. An object made at another epoch
/// was inherited. It counts in a `pthread_atfork` handler, so it misses `_Fork` and a bare `clone`.
unsigned fork_epoch() noexcept;

/// Remembers the process that made it. A forked child shares the kernel's objects with its parent, and must
/// leave their destruction to it.
class ProcessMark {
 public:
  [[nodiscard]] bool inherited() const noexcept { return epoch_ != fork_epoch(); }

 private:
  unsigned epoch_ = fork_epoch();
};

}  // namespace verbsmith::support
