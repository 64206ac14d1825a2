// Listeners at a loopback address, which the kernel takes for a wildcard.
#include "cm/peers.hpp"
#include "support/errors.hpp"

namespace verbsmith::test {
namespace {

TEST(Loopback, IsKnownInEachSpelling) {
  for (const char* host : {"127.0.0.1", "127.255.0.9", "::1", "::ffff:127.0.0.2", "localhost"}) {
    EXPECT_TRUE(SocketAddress::resolve(host).is_loopback()) << host;
  }
  for (const char* host : {"0.0.0.0", "::", "128.0.0.1", "1.0.0.127", "::2", "::ffff:192.0.2.1", "7f00::1"}) {
    EXPECT_FALSE(SocketAddress::resolve(host).is_loopback()) << host;
  }
  EXPECT_FALSE(SocketAddress().is_loopback());
}

class AtLoopback : public testing::TestWithParam<const char*> {
 protected:
  /// `accept(wait)` runs meanwhile, and must get nobody.
  template <typename Accept, typename Connect>
  static void expect_refusal(Accept accept, Connect connect) {
    const Cancellation refused;
    const auto accepting =
        in_thread([&] { EXPECT_ERROR(accept(Wait(patience).cancelled_by(refused)), ECANCELED); });
    EXPECT_ERROR(connect(on_soft_engine() ? "127.0.0.2" : own_host()), ECONNREFUSED);
    refused.cancel();
  }

  void SetUp() override {
    if (Context::open().device().transport() == Transport::iwarp) GTEST_SKIP() << "TCP sees to it";
  }
};

TEST_P(AtLoopback, AListenerTurnsAwayARequestToAnotherAddress) {
  const Listener listener = Listener::bind(GetParam(), 0);
  expect_refusal(
      [&](const Wait& wait) { return listener.accept(wait); },
      [&](const std::string& host) { return Connection::connect(host, listener.port(), patience); });
}

TEST_P(AtLoopback, SoDoesAServer) {
  const Server server = listen(GetParam(), 0);
  expect_refusal([&](const Wait& wait) { return server.accept(wait); },
                 [&](const std::string& host) { return verbsmith::connect(host, server.port(), patience); });
}

INSTANTIATE_TEST_SUITE_P(Hosts, AtLoopback, testing::Values("127.0.0.1", "127.9.9.9", "localhost", "::1"));

}  // namespace
}  // namespace verbsmith::test
