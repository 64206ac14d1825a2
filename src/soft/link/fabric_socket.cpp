#include "soft/link/fabric_socket.hpp"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <mutex>
#include <string>
#include <unordered_set>

#include "soft/refusal.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::size_t max_fabric_name = 48;

struct Registry {
  std::mutex mutex;
  std::unordered_set<int> descriptors;
};

unsigned current_epoch = 0;

// Never destroyed: the helper thread may outlive static destructors.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

void close_inherited() {
  for (const int fd : registry().descriptors) ::close(fd);
  registry().descriptors.clear();
  ++current_epoch;
  registry().mutex.unlock();
}

struct Address {
  sockaddr_un storage{.sun_family = AF_UNIX};
  socklen_t length = 0;

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

// Read once, so that a process's ports and its node are on the same fabric.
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

Address address_of(std::string_view name) {
  // With the length in front, no fabric's name can run into another's.
  const auto path =
      support::format("verbsmith/{}/{}:{}/{}", ::geteuid(), fabric_name().size(), fabric_name(), name);
  Address address;
  if (path.size() >= sizeof address.storage.sun_path) refuse(ENAMETOOLONG, "'{}' is too long a name", path);
  path.copy(address.storage.sun_path + 1, path.size());
  address.length = offsetof(sockaddr_un, sun_path) + 1 + path.size();
  return address;
}

FabricFd new_socket() {
  auto socket = FabricFd::adopt([](int type) { return ::socket(AF_UNIX, type, 0); },
                                SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (!socket) refuse_errno("open a socket");
  return socket;
}

bool is_same_user(const FabricFd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

FabricFd failed(FabricFd socket, int code) {
  socket.reset();
  errno = code;
  return {};
}

}  // namespace

void watch_forks() {
  [[maybe_unused]] static const int installed = [] {
    registry();
    return ::pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                            close_inherited);
  }();
}

unsigned fork_epoch() noexcept { return current_epoch; }

FabricFd FabricFd::adopt(int (*open)(int), int argument) {
  watch_forks();
  const std::lock_guard lock(registry().mutex);
  FabricFd owner;
  const int fd = open(argument);
  if (fd < 0) return owner;
  try {
    registry().descriptors.insert(fd);
  } catch (...) {
    ::close(fd);
    throw;
  }
  owner.fd_ = fd;
  owner.epoch_ = current_epoch;
  return owner;
}

FabricFd& FabricFd::operator=(FabricFd&& other) noexcept {
  if (this != &other) {
    reset();
    fd_ = std::exchange(other.fd_, -1);
    epoch_ = other.epoch_;
  }
  return *this;
}

int FabricFd::get() const noexcept { return epoch_ == current_epoch ? fd_ : -1; }

void FabricFd::reset() noexcept {
  if (get() >= 0) {
    const std::lock_guard lock(registry().mutex);
    registry().descriptors.erase(fd_);
    ::close(fd_);
  }
  fd_ = -1;
}

FabricFd bind_name(std::string_view name) {
  const auto address = address_of(name);
  auto socket = new_socket();
  if (::bind(socket.get(), address.get(), address.length) == 0) return socket;
  if (errno != EADDRINUSE) refuse_errno("bind a socket");
  return failed(std::move(socket), EADDRINUSE);
}

FabricFd connect_name(std::string_view name) {
  const auto address = address_of(name);
  auto socket = new_socket();
  if (::connect(socket.get(), address.get(), address.length) != 0) {
    if (errno == EAGAIN) return failed(std::move(socket), EAGAIN);
    if (errno != ECONNREFUSED && errno != EPROTOTYPE) refuse_errno("connect a socket");
    return failed(std::move(socket), ECONNREFUSED);
  }
  if (!is_same_user(socket)) return failed(std::move(socket), ECONNREFUSED);
  return socket;
}

FabricFd accept_member(const FabricFd& listener) {
  for (;;) {
    auto socket = FabricFd::adopt(
        [](int fd) { return ::accept4(fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); }, listener.get());
    if (socket) {
      if (is_same_user(socket)) return socket;
    } else if (errno == EAGAIN) {
      return {};
    } else if (errno != ECONNABORTED && errno != EINTR) {
      refuse_errno("accept a connection");
    }
  }
}

}  // namespace verbsmith::soft
