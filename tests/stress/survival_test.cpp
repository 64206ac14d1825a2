// Peers that are killed, and processes that run out of descriptors or memory.
#include <malloc.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "stress/stress.hpp"

namespace verbsmith::test {
namespace {

constexpr std::size_t message_size = 100 << 10;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool sanitized = true;
#else
constexpr bool sanitized = false;
#endif

struct Holdings {
  std::ptrdiff_t descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  std::size_t shared_mappings = count_shared_mappings();
  std::size_t heap = ::mallinfo2().uordblks;

  static std::size_t count_shared_mappings() {
    std::ifstream maps("/proc/self/maps");
    std::size_t count = 0;
    for (std::string line; std::getline(maps, line);) count += line.find("s 0") != std::string::npos ? 1 : 0;
    return count;
  }
};

/// Sends and receives until that fails.
[[noreturn]] void talk(const Connection& connection) {
  const auto memory = connection.pd().allocate(2 * message_size);
  for (std::size_t size = 1;; size = size * 7 % message_size) {
    connection.qp().post_recv(memory.slice(message_size));
    connection.qp().post_send(memory.slice(0, size));
    connection.wait_send(patience);
    connection.wait_recv(patience);
  }
}

/// The peer dies before it connects, during the handshake, or in the traffic. True if it got that far.
bool outlive_peer(const Listener& listener, std::chrono::microseconds life) {
  const std::uint16_t port = listener.port();
  Peer peer(Placement::processes, [&](const Line& line) {
    line.meet();
    talk(Connection::connect("127.0.0.1", port, patience));
  });
  peer.line().meet();
  const Cancellation killed;
  const std::jthread killer([&] {
    std::this_thread::sleep_for(life);
    peer.kill();
    killed.cancel();
  });
  Connection connection;
  try {
    connection = listener.accept(Wait(patience).cancelled_by(killed));
    talk(connection);
  } catch (const CompletionError& error) {
    EXPECT_EQ(error.completion().native().status, IBV_WC_RETRY_EXC_ERR) << error.what();
  } catch (const Error& error) {
    EXPECT_EQ(error.code().value(), connection ? ECONNRESET : ECANCELED) << error.what();
  }
  return static_cast<bool>(connection);
}

TEST(Stress, ASurvivorGetsAnErrorAndLeaksNothing) {
  std::mt19937 random(stress_seed());
  const auto outlive_peers = [&](unsigned count) {
    const auto listener = Listener::bind("127.0.0.1", 0);
    unsigned connected = 0;
    // On a busy machine the lives grow until some peers get to talk.
    for (unsigned peer = 0, longest = 2000; peer < count || connected == 0; ++peer) {
      const bool talked = outlive_peer(listener, std::chrono::microseconds(random() % longest));
      connected += talked ? 1 : 0;
      longest = talked ? longest * 7 / 8 + 1 : longest * 5 / 4 + 1;
    }
    return connected;
  };
  outlive_peers(20);
  const Holdings before;
  const unsigned count = short_or_full(50, 1000);
  std::printf("%u of %u peers were killed after connecting\n", outlive_peers(count), count);

  // The device lets go of a dead peer's link a moment after the peer's connection has ended.
  Holdings after;
  for (const Wait limit = Wait(patience).started(); !limit.expired(); after = {}) {
    if (after.descriptors <= before.descriptors && after.shared_mappings <= before.shared_mappings) break;
    std::this_thread::yield();
  }
  EXPECT_LE(after.descriptors, before.descriptors);
  EXPECT_LE(after.shared_mappings, before.shared_mappings);
  std::printf("the heap went from %zu to %zu bytes\n", before.heap, after.heap);
  EXPECT_LE(after.heap, before.heap + (64 << 10));
}

/// Lowers a limit of this process while it lives.
class Scarcity {
 public:
  Scarcity(decltype(RLIMIT_AS) resource, rlim_t limit) : resource_(resource) {
    ::getrlimit(resource_, &usual_);
    const rlimit lowered{limit, usual_.rlim_max};
    EXPECT_EQ(::setrlimit(resource_, &lowered), 0);
  }
  Scarcity(const Scarcity&) = delete;
  ~Scarcity() { ::setrlimit(resource_, &usual_); }

 private:
  decltype(RLIMIT_AS) resource_;
  rlimit usual_{};
};

void say_hello(const Connection& connection, const Wait& wait) {
  connection.qp().post_recv({});
  connection.qp().post_send({});
  connection.wait_send(wait);
  connection.wait_recv(wait);
}

/// Each attempt is a fresh process with a little more to spare, until one gets its message through. All the
/// others must end in an exception, and be able to do the same once the limit is lifted.
void expect_errors_until_enough(decltype(RLIMIT_AS) resource, rlim_t (*in_use)(), rlim_t step) {
  const Peer server(Placement::processes, [](const Line& line) {
    const auto listener = Listener::bind("127.0.0.1", 0);
    const Cancellation finished;
    const std::jthread serving([&](const std::stop_token& stop) {
      const std::stop_callback on_stop(stop, [&] { finished.cancel(); });
      const Wait wait = Wait().cancelled_by(finished);
      while (!finished.cancelled()) {
        try {
          const auto connection = listener.accept(wait);
          say_hello(connection, wait);
          connection.wait_disconnect(wait);
        } catch (const Error&) {
          continue;  // clients break off at every stage
        }
      }
    });
    line.exchange(listener.port());
    for (bool done = false; !done;) done = line.exchange(false);
  });
  const auto port = server.line().exchange(std::uint16_t{});
  bool enough = false;
  rlim_t spare = 0;
  for (; !enough && !testing::Test::HasFailure(); spare += step) {
    const Peer attempt(Placement::processes, [&](const Line& line) {
      bool succeeded = false;
      try {
        const Scarcity scarcity(resource, in_use() + spare);
        say_hello(Connection::connect("127.0.0.1", port, patience), patience);
        succeeded = true;
      } catch (const Error& error) {
        EXPECT_NE(error.code(), std::errc::timed_out) << error.what();
      } catch (const std::bad_alloc&) {
        EXPECT_EQ(resource, RLIMIT_AS);
      }
      say_hello(Connection::connect("127.0.0.1", port, patience), patience);
      line.exchange(succeeded);
    });
    enough = attempt.line().exchange(false);
    server.line().exchange(enough);
  }
  EXPECT_GT(spare, step) << "the limit never bit";
}

TEST(Stress, RunningOutOfDescriptorsIsAnError) {
  if (sanitized) GTEST_SKIP() << "the sanitizers need descriptors of their own";
  const auto lowest_free = []() -> rlim_t {
    const int descriptor = ::dup(STDERR_FILENO);
    ::close(descriptor);
    return descriptor;
  };
  expect_errors_until_enough(RLIMIT_NOFILE, lowest_free, 1);
}

TEST(Stress, RunningOutOfMemoryIsAnError) {
  if (sanitized) GTEST_SKIP() << "the sanitizers need address space of their own";
  const auto address_space = [] {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    return pages * ::getpagesize();
  };
  expect_errors_until_enough(RLIMIT_AS, address_space, short_or_full(512 << 10, 32 << 10));
}

}  // namespace
}  // namespace verbsmith::test
