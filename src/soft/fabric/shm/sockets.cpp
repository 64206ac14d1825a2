#include "soft/fabric/shm/sockets.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <mutex>
#include <optional>
#include <string>

#include "soft/refusal.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::size_t max_fabric_name = 48;

struct Address {
  sockaddr_un storage{.sun_family = AF_UNIX};
  socklen_t length = 0;

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

// Read once, so that a process's ports and its slot are on the same fabric.
const std::string& fabric_name() {
  static const auto* const name = [] {
    const std::string_view text = support::setting("VERBSMITH_FABRIC");
    if (text.size() > max_fabric_name) {
      refuse(EINVAL, "VERBSMITH_FABRIC has {} bytes; the limit is {}", text.size(), max_fabric_name);
    }
    return new std::string(text);
  }();
  return *name;
}

Address address_of(uid_t user, std::string_view name) {
  // With the length in front, no fabric's name can run into another's.
  const auto path = support::format("verbsmith/{}/{}:{}/{}", user, fabric_name().size(), fabric_name(), name);
  Address address;
  if (path.size() >= sizeof address.storage.sun_path) refuse(ENAMETOOLONG, "'{}' is too long a name", path);
  path.copy(address.storage.sun_path + 1, path.size());
  address.length = offsetof(sockaddr_un, sun_path) + 1 + path.size();
  return address;
}

Descriptor new_socket() {
  Descriptor socket([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!socket) refuse_errno("open a socket");
  return socket;
}

Descriptor failed(int code) {
  errno = code;
  return {};
}

Descriptor bind_to(const Address& address) {
  auto socket = new_socket();
  if (::bind(socket.number(), address.get(), address.length) == 0) return socket;
  if (errno != EADDRINUSE) refuse_errno("bind a socket");
  return failed(EADDRINUSE);
}

/// Returns 0, EAGAIN or ECONNREFUSED. After a failure the socket can try again.
int try_connect(const Descriptor& socket, const Address& address) {
  if (::connect(socket.number(), address.get(), address.length) == 0) return 0;
  if (errno == EAGAIN) return EAGAIN;
  if (errno != ECONNREFUSED && errno != EPROTOTYPE) refuse_errno("connect a socket");
  return ECONNREFUSED;
}

Descriptor connect_to(const Address& address) {
  auto socket = new_socket();
  const int error = try_connect(socket, address);
  return error == 0 ? std::move(socket) : failed(error);
}

/// Empty, with errno set, on failure.
Descriptor accept_from(const Descriptor& listener) {
  return Descriptor(
      [&] { return ::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

/// Who the other end was when it connected, or when it began to listen.
std::optional<ucred> peer_of(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer;
}

/// A process that is root listens at this name. The kernel remembers who began to listen, so the socket
/// still proves membership once the process has become another user.
Address proof_address(pid_t process) { return address_of(0, support::format("member/{}", process)); }

/// The user whose fabric this process is on.
uid_t own_user() {
  static std::optional<unsigned> epoch;
  static uid_t user = 0;
  static Descriptor& proof = *new Descriptor;
  // Each caller holds a lock that fork waits for, so this one needs no fork handler.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const uid_t current = ::geteuid();
  if (std::exchange(epoch, fork_epoch()) != fork_epoch()) user = current;
  if (user != 0) return user;
  if (current != 0) {
    // Those who looked at the proof would otherwise fill its backlog.
    while (accept_from(proof)) {
    }
  } else if (proof.get() < 0) {
    proof = bind_to(proof_address(::getpid()));
    ::listen(proof.number(), SOMAXCONN);
  }
  return user;
}

bool is_member(uid_t user, const Descriptor& socket) {
  const auto peer = peer_of(socket);
  if (!peer || peer->uid == user) return peer.has_value();
  if (user != 0 || peer->pid == 0) return false;
  const auto prover = peer_of(connect_to(proof_address(peer->pid)));
  return prover && prover->uid == 0 && prover->pid == peer->pid;
}

}  // namespace

Descriptor bind_name(std::string_view name) { return bind_to(address_of(own_user(), name)); }

Descriptor connect_name(std::string_view name) {
  const uid_t user = own_user();
  auto socket = connect_to(address_of(user, name));
  return !socket || is_member(user, socket) ? std::move(socket) : failed(ECONNREFUSED);
}

bool is_any_name_listening(std::span<const std::string> names) {
  const uid_t user = own_user();
  auto socket = new_socket();
  for (const std::string& name : names) {
    const int error = try_connect(socket, address_of(user, name));
    if (error == ECONNREFUSED) continue;
    if (error == EAGAIN || is_member(user, socket)) return true;
    socket = new_socket();
  }
  return false;
}

Descriptor accept_member(const Descriptor& listener) {
  const uid_t user = own_user();
  for (;;) {
    if (auto socket = accept_from(listener)) {
      if (is_member(user, socket)) return socket;
    } else if (errno == EAGAIN) {
      return {};
    } else if (errno != ECONNABORTED && errno != EINTR) {
      refuse_errno("accept a connection");
    }
  }
}

}  // namespace verbsmith::soft
