// One descriptor that stands for several.
#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <optional>

#include "support/descriptor.hpp"
#include "verbsmith/error.hpp"

namespace verbsmith::detail {

inline support::Descriptor open_for_waiting(int (*open)()) {
  support::Descriptor descriptor = support::Descriptor::unmarked(open);
  if (const int code = errno; !descriptor) throw Error(code, "cannot create a descriptor to wait on");
  return descriptor;
}

/// Readable while any of its members is.
class PollSet {
 public:
  [[nodiscard]] int fd() const noexcept { return epoll_.number(); }

  void add(int member) const {
    epoll_event event{.events = EPOLLIN, .data = {.fd = member}};
    if (::epoll_ctl(fd(), EPOLL_CTL_ADD, member, &event) == 0) return;
    const int code = errno;
    throw Error(code, "cannot watch a descriptor");
  }
  void remove(int member) const noexcept { ::epoll_ctl(fd(), EPOLL_CTL_DEL, member, nullptr); }

  /// A member that is readable. Successive calls go round robin.
  [[nodiscard]] std::optional<int> readable() const noexcept {
    epoll_event event{};
    if (::epoll_wait(fd(), &event, 1, 0) != 1) return std::nullopt;
    return int{event.data.fd};
  }

 private:
  support::Descriptor epoll_ = open_for_waiting([] { return ::epoll_create1(EPOLL_CLOEXEC); });
};

/// A level-triggered eventfd: it keeps a PollSet readable for as long as it is raised.
class Doorbell {
 public:
  explicit Doorbell(const PollSet& set) { set.add(event_.number()); }

  void set(bool raised) noexcept {
    if (raised == raised_) return;
    raised_ = raised;
    eventfd_t count = 1;
    raised ? ::eventfd_write(event_.number(), count) : ::eventfd_read(event_.number(), &count);
  }

 private:
  support::Descriptor event_ = open_for_waiting([] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  bool raised_ = false;
};

}  // namespace verbsmith::detail
