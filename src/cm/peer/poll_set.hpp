// One descriptor that stands for several.
#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <optional>

#include "verbsmith/error.hpp"

namespace verbsmith::detail {

class OwnedDescriptor {
 public:
  /// Takes the result of a system call.
  explicit OwnedDescriptor(int descriptor) : descriptor_(descriptor) {
    if (const int code = errno; descriptor < 0) throw Error(code, "cannot create a descriptor to wait on");
  }
  OwnedDescriptor(const OwnedDescriptor&) = delete;
  OwnedDescriptor& operator=(const OwnedDescriptor&) = delete;
  ~OwnedDescriptor() { ::close(descriptor_); }

  [[nodiscard]] int fd() const noexcept { return descriptor_; }

 private:
  int descriptor_;
};

/// Readable while any of its members is.
class PollSet : public OwnedDescriptor {
 public:
  PollSet() : OwnedDescriptor(::epoll_create1(EPOLL_CLOEXEC)) {}

  void add(int member) const {
    epoll_event event{.events = EPOLLIN, .data = {.fd = member}};
    if (::epoll_ctl(fd(), EPOLL_CTL_ADD, member, &event) == 0) return;
    const int code = errno;
    throw Error(code, "cannot watch a descriptor");
  }
  void remove(int member) const noexcept { ::epoll_ctl(fd(), EPOLL_CTL_DEL, member, nullptr); }

  /// A member that is readable. They take turns.
  [[nodiscard]] std::optional<int> readable() const noexcept {
    epoll_event event{};
    if (::epoll_wait(fd(), &event, 1, 0) != 1) return std::nullopt;
    return int{event.data.fd};
  }
};

/// Makes a set readable for as long as it rings.
class Bell : OwnedDescriptor {
 public:
  explicit Bell(const PollSet& set) : OwnedDescriptor(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    set.add(fd());
  }

  void set(bool ringing) noexcept {
    if (ringing == ringing_) return;
    ringing_ = ringing;
    eventfd_t count = 1;
    ringing ? ::eventfd_write(fd(), count) : ::eventfd_read(fd(), &count);
  }

 private:
  bool ringing_ = false;
};

}  // namespace verbsmith::detail
