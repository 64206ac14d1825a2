// Runs the two halves of a test at once: in two threads, or in two processes.
#pragma once

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <functional>
#include <stdexcept>
#include <thread>

#include "support/fixture.hpp"

namespace verbsmith::test {

/// The line on which two halves talk outside RDMA. A half that waits on it makes no call to the device.
class Line {
 public:
  explicit Line(int socket) : socket_(socket) {}
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;
  ~Line() { ::close(socket_); }

  template <typename Value>
  Value exchange(Value value) const {
    if (::send(socket_, &value, sizeof(value), MSG_NOSIGNAL) < 0)
      throw std::runtime_error("the other half left");
    Wait(patience).until_readable({socket_}, "the other half");
    if (::recv(socket_, &value, sizeof(value), 0) <= 0) throw std::runtime_error("the other half left");
    return value;
  }
  /// Returns once the other half has called it too.
  void meet() const { exchange('.'); }

 private:
  int socket_;
};

using Half = std::function<void(const Line&)>;

enum class Placement { threads, processes };

/// The other half of a test. The destructor waits for it, and fails the test if it failed.
class Peer {
 public:
  Peer(Placement placement, const Half& half) : Peer(placement, half, socket_pair()) {}
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() {
    line_.reset();
    if (thread_.joinable()) thread_.join();
    if (process_ > 0) {
      EXPECT_EQ(reap(), 0) << "the other process failed";
    }
  }

  [[nodiscard]] const Line& line() const { return *line_; }

  void signal(int number) const {
    if (process_ > 0) ::kill(process_, number);
  }
  void kill() {
    signal(SIGKILL);
    reap();
  }

 private:
  Peer(Placement placement, const Half& half, std::array<int, 2> sockets) : line_(sockets[0]) {
    if (placement == Placement::threads) {
      thread_ = std::thread(run, half, sockets[1]);
      return;
    }
    std::fflush(nullptr);
    process_ = fork();
    if (process_ < 0) throw std::runtime_error("cannot fork");
    if (process_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      line_.reset();
      run(half, sockets[1]);
      std::fflush(nullptr);
      _exit(testing::Test::HasFailure() ? 1 : 0);
    }
    ::close(sockets[1]);
  }

  static std::array<int, 2> socket_pair() {
    std::array<int, 2> sockets{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) != 0)
      throw std::runtime_error("no socket pair");
    return sockets;
  }

  static void run(const Half& half, int socket) {
    try {
      half(Line(socket));
    } catch (const std::exception& error) {
      ADD_FAILURE() << "the other half threw: " << error.what();
    }
  }

  int reap() {
    int status = -1;
    if (process_ > 0) waitpid(std::exchange(process_, 0), &status, 0);
    return status;
  }

  std::optional<Line> line_;
  std::thread thread_;
  pid_t process_ = 0;
};

/// A side that is connected to the one at the other end of `line`.
struct LinkedSide : Side {
  LinkedSide(const Line& to_other, const SideOptions& setup = {}) : Side(setup), line(to_other) {
    peer = line.exchange(qp.address());
    remote = line.exchange(memory.remote());
    if (qp.type() == QpType::ud) {
      qp.activate();
    } else {
      qp.connect(peer, setup.connect);
    }
    meet();
  }

  void meet() const { line.meet(); }

  const Line& line;
  QpAddress peer;
};

/// A suite whose tests run in both placements. Instantiate it with VERBSMITH_IN_BOTH_PLACEMENTS.
class TwoSided : public testing::TestWithParam<Placement> {
 protected:
  using Role = std::function<void(LinkedSide&)>;

  /// Neither side is destroyed before both have finished.
  static void run(const SideOptions& setup, const Role& client, const Role& server) {
    const auto play = [&](const Line& line, const Role& role) {
      LinkedSide side(line, setup);
      role(side);
      side.meet();
    };
    const Peer peer(GetParam(), [&](const Line& line) { play(line, server); });
    play(peer.line(), client);
  }
  static void run(const Role& client, const Role& server) { run({}, client, server); }
};

inline void PrintTo(Placement placement, std::ostream* stream) {
  *stream << (placement == Placement::threads ? "InOneProcess" : "BetweenProcesses");
}

}  // namespace verbsmith::test

#define VERBSMITH_IN_BOTH_PLACEMENTS(Suite)                                                            \
  INSTANTIATE_TEST_SUITE_P(                                                                            \
      , Suite,                                                                                         \
      testing::Values(::verbsmith::test::Placement::threads, ::verbsmith::test::Placement::processes), \
      testing::PrintToStringParamName())
