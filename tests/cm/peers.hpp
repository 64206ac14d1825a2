// What the connection manager's tests share: the device's address, and peers in threads and processes.
#pragma once

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <string>
#include <thread>

#include "verbsmith/cm/connection.hpp"
#include "verbsmith/device.hpp"
#include "verbsmith/memory_region.hpp"

namespace verbsmith::cm_tests {

using namespace std::chrono_literals;

constexpr auto patience = 60s;

inline bool on_soft_device() { return driver_name() == "soft"; }

/// An IPv4 address of the first device.
inline std::string own_host() {
  if (on_soft_device()) return "127.0.0.1";
  const Gid gid = devices().at(0).open().pick_gid().gid;
  std::array<char, INET_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET, &gid.bytes[12], text.data(), text.size());
}

inline SocketAddress own_address(std::uint16_t port = 0) { return SocketAddress::resolve(own_host(), port); }

/// Matches a call that throws an Error with that errno and those words.
inline auto fails(int code, const std::string& words = {}) {
  using namespace ::testing;
  return Throws<Error>(AllOf(Property(&Error::code, Property(&std::error_code::value, code)),
                             Property(&Error::what, HasSubstr(words))));
}

/// A thread whose exception fails the test.
inline std::jthread in_thread(std::function<void()> body) {
  return std::jthread([body = std::move(body)] { EXPECT_NO_THROW(body()); });
}

struct Pair {
  Connection client;
  Connection server;
};

inline Pair connect_to(const Listener& listener, const std::string& host = own_host(),
                       const ConnectionOptions& options = {}) {
  Pair pair;
  auto accepting = in_thread([&] { pair.server = listener.accept(patience); });
  pair.client = Connection::connect(host, listener.port(), options, patience);
  accepting.join();
  return pair;
}

inline Pair connected_pair() { return connect_to(Listener::bind(own_host(), 0)); }

/// A forked process, which is killed if it is still there at the end.
class Child {
 public:
  /// `body` may call `report` once with a port number.
  using Report = std::function<void(std::uint16_t)>;

  explicit Child(const std::function<void(const Report&)>& body) {
    EXPECT_EQ(::pipe(pipe_.data()), 0);
    pid_ = ::fork();
    if (pid_ == 0) {
      ::alarm(2 * patience.count());
      EXPECT_NO_THROW(body([&](std::uint16_t port) { EXPECT_GT(::write(pipe_[1], &port, sizeof port), 0); }));
      std::fflush(stdout);
      ::_exit(::testing::Test::HasFailure() ? 1 : 0);
    }
    ::close(pipe_[1]);
  }
  Child(const Child&) = delete;
  ~Child() {
    kill();
    ::close(pipe_[0]);
  }

  [[nodiscard]] std::uint16_t port() const {
    std::uint16_t port = 0;
    EXPECT_GT(::read(pipe_[0], &port, sizeof port), 0);
    return port;
  }

  bool succeeded() {
    int status = -1;
    ::waitpid(std::exchange(pid_, 0), &status, 0);
    return status == 0;
  }

  void kill() {
    if (pid_ <= 0) return;
    ::kill(pid_, SIGKILL);
    succeeded();
  }

 private:
  std::array<int, 2> pipe_{};
  pid_t pid_ = 0;
};

/// Sends one message and checks that it arrives.
inline void expect_delivery(const QueuePair& from, const QueuePair& to) {
  const auto source = from.pd().allocate(16);
  const auto target = to.pd().allocate(16);
  std::ranges::fill(source.bytes(), std::byte{0x5a});
  to.post_recv(target.slice());
  from.post_send(source.slice());
  EXPECT_TRUE(from.send_cq().wait(patience).ok());
  EXPECT_EQ(to.recv_cq().wait(patience).check().byte_len(), 16U);
  EXPECT_THAT(target.bytes(), ::testing::Each(std::byte{0x5a}));
}

}  // namespace verbsmith::cm_tests
