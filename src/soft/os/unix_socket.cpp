#include "soft/os/unix_socket.hpp"

#include <array>
#include <cstring>

#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

/// A message with room for one descriptor. The kernel closes any further ones.
struct Envelope {
  Envelope(void* bytes, std::size_t size) noexcept : data{bytes, size} {}
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

SocketName::SocketName(std::string_view name, std::size_t start)
    : length_(offsetof(sockaddr_un, sun_path) + 1 + name.size()) {
  if (name.size() > max_size) refuse(ENAMETOOLONG, "'{}' is too long a name", name);
  name.copy(storage_.sun_path + start, name.size());
}

bool SocketName::bind(const Descriptor& socket) const {
  if (::bind(socket.number(), reinterpret_cast<const sockaddr*>(&storage_), length_) == 0) return true;
  if (errno != EADDRINUSE) refuse_errno("bind a socket");
  return false;
}

int SocketName::try_connect(const Descriptor& socket) const {
  if (::connect(socket.number(), reinterpret_cast<const sockaddr*>(&storage_), length_) == 0) return 0;
  if (errno == EAGAIN) return EAGAIN;
  // A file has its permissions only a moment after it is bound.
  const bool is_no_listener =
      errno == ECONNREFUSED || errno == EPROTOTYPE || errno == ENOENT || errno == EACCES;
  if (!is_no_listener) refuse_errno("connect a socket");
  return ECONNREFUSED;
}

Descriptor SocketName::connect() const {
  Descriptor socket = new_socket();
  if (const int error = try_connect(socket); error != 0) {
    socket.reset();
    errno = error;
  }
  return socket;
}

Descriptor new_socket() {
  Descriptor socket([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!socket) refuse_errno("open a socket");
  return socket;
}

Descriptor accept_next(const Descriptor& listener) {
  for (;;) {
    Descriptor socket(
        [&] { return ::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (socket || errno == EAGAIN) return socket;
    if (errno != ECONNABORTED && errno != EINTR) refuse_errno("accept a connection");
  }
}

std::optional<ucred> peer_of(const Descriptor& socket) noexcept {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer;
}

bool send_with_file(const Descriptor& socket, std::span<const std::byte> message, int file) noexcept {
  Envelope envelope(const_cast<std::byte*>(message.data()), message.size());
  const cmsghdr rights{.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(envelope.control.data(), &rights, sizeof rights);
  std::memcpy(envelope.control.data() + CMSG_LEN(0), &file, sizeof file);
  return ::sendmsg(socket.get(), &envelope.message, MSG_NOSIGNAL) >= 0;
}

long receive_with_file(const Descriptor& socket, std::span<std::byte> message, Descriptor& file) {
  Envelope envelope(message.data(), message.size());
  const long size = ::recvmsg(socket.get(), &envelope.message, MSG_CMSG_CLOEXEC | MSG_TRUNC);
  const cmsghdr* rights = size < 0 ? nullptr : CMSG_FIRSTHDR(&envelope.message);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int number = -1;
    std::memcpy(&number, envelope.control.data() + CMSG_LEN(0), sizeof number);
    file = Descriptor([number] { return number; });
  }
  return size;
}

}  // namespace verbsmith::soft
