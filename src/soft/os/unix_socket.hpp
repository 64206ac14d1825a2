// Unix sockets that keep the boundaries of messages, are non-blocking, and are closed on exec.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "soft/os/descriptor.hpp"

namespace verbsmith::soft {

class SocketName {
 public:
  static constexpr std::size_t max_size = sizeof(sockaddr_un::sun_path) - 1;

  /// Both refuse a name of more than `max_size` bytes.
  static SocketName abstract(std::string_view name) { return {name, 1}; }
  static SocketName file(std::string_view path) { return {path, 0}; }

  /// False if it is in use. Throws a Refusal for other failures.
  [[nodiscard]] bool bind(const Descriptor& socket) const;
  /// Returns 0, EAGAIN or ECONNREFUSED, or throws a Refusal. After a failure the socket can try again.
  [[nodiscard]] int try_connect(const Descriptor& socket) const;
  /// The same with a new socket. Empty, with errno set, on failure.
  [[nodiscard]] Descriptor connect() const;

 private:
  SocketName(std::string_view name, std::size_t start);

  sockaddr_un storage_{.sun_family = AF_UNIX};
  socklen_t length_;
};

/// Throws a Refusal.
Descriptor new_socket();

/// The next waiting connection, or empty if there is none. Throws a Refusal.
Descriptor accept_next(const Descriptor& listener);

/// Who the other end was when it connected, or began to listen. The pid is 0 if we cannot see it.
std::optional<ucred> peer_of(const Descriptor& socket) noexcept;

/// Sends one message with a copy of a descriptor. False, with errno set, on failure.
bool send_with_file(const Descriptor& socket, std::span<const std::byte> message, int file) noexcept;

/// Receives one message, and in `file` the descriptor that came with it. Returns its whole size, as `recv`.
long receive_with_file(const Descriptor& socket, std::span<std::byte> message, Descriptor& file);

}  // namespace verbsmith::soft
