// What the soft connection manager reports when a port goes down or a device is removed.
#include "cm/peers.hpp"
#include "verbsmith/faults.hpp"

namespace verbsmith::test {
namespace {

class Outage : public ::testing::Test {
 protected:
  void SetUp() override {
    if (driver_name() != "soft") GTEST_SKIP() << "only the soft device fails on request";
  }
};

TEST_F(Outage, NothingConnectsThroughAPortThatIsDown) {
  const auto listener = Listener::bind(own_host(), 0);
  const Ends before = connect_to(listener);
  const auto prepared = Connection::prepare(listener.address(), {}, patience);
  {
    const Faults down("port-down");
    EXPECT_ERROR(Connection::prepare(listener.address(), {}, patience), ENETDOWN, "port is down");
    EXPECT_ERROR(prepared.establish({}, patience), ETIMEDOUT, "is down");
    EXPECT_TRUE(before.client.connected());
  }
  const Ends after = connect_to(listener);
  expect_delivery(after.client.qp(), after.server.qp());
  expect_delivery(before.client.qp(), before.server.qp());
}

TEST_F(Outage, AListenerWhosePortIsDownIsUnreachable) {
  const Peer server(Placement::processes, [](const Line& line) {
    const auto listener = Listener::bind(own_host(), 0);
    const Faults down("port-down");
    line.exchange(listener.port());
    line.meet();
  });
  const auto port = server.line().exchange(std::uint16_t{});
  EXPECT_ERROR(Connection::connect(own_host(), port, patience), ETIMEDOUT, "cannot reach");
  server.line().meet();
}

TEST_F(Outage, RemovalReachesEveryIdOnTheDeviceAndItsPeers) {
  const Peer server(Placement::processes, [](const Line& line) {
    const auto listener = Listener::bind(own_host(), 0);
    const auto wildcard = Listener::bind("0.0.0.0", 0);
    const CmChannel channel = CmChannel::create();
    const CmId bound = channel.create_id();
    bound.bind(own_address());
    line.exchange(listener.port());
    const auto connection = listener.accept(patience);
    {
      const Faults unplugged("remove-device:after=1");
      const CmEvent event = channel.wait(patience);
      EXPECT_EQ(event.type, CmEventType::device_removal);
      EXPECT_EQ(event.id, bound);
      EXPECT_ERROR(bound.listen(), ENODEV, "removed");
      EXPECT_ERROR(connection.wait_recv(patience), ENODEV, "removed");
      for (int call = 0; call < 2; ++call) EXPECT_ERROR(listener.accept(patience), ENODEV, "removed");
      EXPECT_ERROR(Listener::bind(own_host(), 0), ENODEV, "removed");
      EXPECT_TRUE(cm_contexts().empty());
      line.meet();
    }
    const Ends again = connect_to(wildcard);
    expect_delivery(again.client.qp(), again.server.qp());
  });
  const auto port = server.line().exchange(std::uint16_t{});
  Connection::connect(own_host(), port, patience).wait_disconnect(patience);
  server.line().meet();
}

}  // namespace
}  // namespace verbsmith::test
