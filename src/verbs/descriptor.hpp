// The descriptors from which events are read.
#pragma once

#include <fcntl.h>
#include <poll.h>

namespace verbsmith::detail {

/// So that of two threads that saw the same event, the one that loses it does not block.
inline void make_nonblocking(int descriptor) noexcept {
  fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK);
}

/// Asked before each read, since a borrowed descriptor may be a blocking one.
inline bool is_readable(int descriptor) noexcept {
  pollfd event{descriptor, POLLIN, 0};
  return ::poll(&event, 1, 0) > 0;
}

}  // namespace verbsmith::detail
