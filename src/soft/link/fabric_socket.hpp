// Named sockets that only this user's processes on this fabric can reach. The names are abstract, so
// nothing is left behind when a process dies.
#pragma once

#include <string_view>
#include <utility>

namespace verbsmith::soft {

/// Owns a descriptor that a forked child must not keep: it would hide its parent's death and keep its
/// names bound. In the child the descriptor is closed, and `get()` gives -1.
class FabricFd {
 public:
  FabricFd() = default;
  FabricFd(FabricFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)), epoch_(other.epoch_) {}
  FabricFd& operator=(FabricFd&& other) noexcept;
  ~FabricFd() { reset(); }

  /// Calls `open(argument)` and owns its result, with no fork in between. Keeps errno on failure.
  static FabricFd adopt(int (*open)(int), int argument);

  [[nodiscard]] int get() const noexcept;
  explicit operator bool() const noexcept { return get() >= 0; }
  void reset() noexcept;

 private:
  int fd_ = -1;
  unsigned epoch_ = 0;
};

/// The number of forks between the program's start and this process. An object made at another epoch
/// was inherited.
unsigned fork_epoch() noexcept;

/// Installs the fork handlers of FabricFd. Call it before installing handlers that take a lock under
/// which descriptors are opened or closed: fork then takes that lock first.
void watch_forks();

// All sockets are SOCK_SEQPACKET, non-blocking and close-on-exec. These functions throw a Refusal for
// failures other than the ones named.

/// Binds `name` on this fabric. Empty if another socket has it.
FabricFd bind_name(std::string_view name);

/// Connects to `name`. Empty, with errno set, if nobody listens (ECONNREFUSED), the listener is another
/// user (ECONNREFUSED too), or its backlog is full (EAGAIN).
FabricFd connect_name(std::string_view name);

/// The next waiting connection of this user, or empty if there is none. Other users' are dropped.
FabricFd accept_member(const FabricFd& listener);

}  // namespace verbsmith::soft
