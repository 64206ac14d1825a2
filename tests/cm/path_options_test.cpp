// The device, the traffic class, the service level and the acknowledgement timeout reach both QPs.
#include "cm/peers.hpp"

namespace verbsmith::test {
namespace {

void expect_path(const QueuePair& qp, int traffic_class, int service_level, int timeout) {
  const ibv_qp_attr found = qp.query().attributes;
  EXPECT_EQ(found.ah_attr.grh.traffic_class, traffic_class);
  // rxe keeps no service level.
  EXPECT_EQ(found.ah_attr.sl, on_rxe() ? found.ah_attr.sl : service_level);
  EXPECT_EQ(found.timeout, timeout);
}

template <typename Options>
Options with_path(int traffic_class, int service_level, int timeout) {
  return {.device = std::string(Device::find().name()),
          .traffic_class = traffic_class,
          .service_level = service_level,
          .ack_timeout = timeout};
}

TEST(PathOptions, EachSideOfAConnectionHasItsOwn) {
  const Listener listener = Listener::bind(own_host(), 0, with_path<ConnectionOptions>(104, 3, 19));
  const Ends ends = connect_to(listener, own_host(), with_path<ConnectionOptions>(160, 5, 20));
  expect_path(ends.server.qp(), 104, 3, 19);
  expect_path(ends.client.qp(), 160, 5, 20);
  expect_delivery(ends.client.qp(), ends.server.qp());
  expect_delivery(ends.server.qp(), ends.client.qp());

  // In all else it is as the connection manager would have made it.
  const Ends usual = connected_pair();
  const auto rest = [](const Connection& connection) {
    const ibv_qp_attr found = connection.qp().query().attributes;
    return std::vector<unsigned>{found.qp_access_flags, found.max_rd_atomic, found.max_dest_rd_atomic,
                                 found.retry_cnt,       found.rnr_retry,     found.min_rnr_timer,
                                 found.path_mtu};
  };
  EXPECT_EQ(rest(ends.client), rest(usual.client));
  EXPECT_EQ(rest(ends.server), rest(usual.server));
  ends.client.disconnect();
  ends.server.wait_disconnect(patience);
  EXPECT_EQ(ends.client.qp().state(), QpState::error);
  EXPECT_EQ(ends.server.qp().state(), QpState::error);
}

TEST(PathOptions, AServerWithoutThemFollowsItsClient) {
  const Ends ends =
      connect_to(Listener::bind(own_host(), 0), own_host(), {.traffic_class = 106, .ack_timeout = 20});
  expect_path(ends.client.qp(), 106, 0, 20);
  const ibv_qp_attr server = ends.server.qp().query().attributes;
  EXPECT_EQ(server.ah_attr.grh.traffic_class, 106);
  // A kernel adds the device's own delay.
  EXPECT_THAT(server.timeout, testing::AnyOf(20, on_soft_engine() ? 20 : 21));
}

TEST(PathOptions, ARejectionFlushesAQpWithAServiceLevelAsAnyOther) {
  const Listener listener = Listener::bind(own_host(), 0, {.service_level = 1});
  const auto refusing = in_thread([&] { listener.next_request(patience).reject("no"); });
  const Connection client = Connection::prepare(listener.address(), {.service_level = 2}, patience);
  EXPECT_ERROR(client.establish({}, patience), ECONNREFUSED);
  EXPECT_EQ(client.qp().state(), QpState::error);
}

TEST(PathOptions, PeersHaveThemToo) {
  const Server server = listen(own_host(), 0, with_path<PeerOptions>(104, 3, 19));
  verbsmith::Peer far;
  auto accepting = in_thread([&] { far = server.accept(patience); });
  const verbsmith::Peer near =
      verbsmith::connect(own_host(), server.port(), with_path<PeerOptions>(160, 5, 20), patience);
  accepting.join();
  expect_path(far.qp(), 104, 3, 19);
  expect_path(near.qp(), 160, 5, 20);
  near.send("there", patience);
  EXPECT_EQ(far.recv(patience).text(), "there");
}

TEST(PathOptions, SoDoesAQpThatIsConnectedByHand) {
  const Pair pair({.connect = {.timeout = 18, .traffic_class = 255, .service_level = 7}});
  expect_path(pair.client.qp, 255, 7, 18);
  expect_delivery(pair.client.qp, pair.server.qp);

  const Side side;
  EXPECT_ERROR(side.qp.connect(side.qp.address(), {.traffic_class = 256}), EINVAL, "traffic_class is 256");
  EXPECT_ERROR(side.qp.connect(side.qp.address(), {.service_level = 8}), EINVAL, "service_level is 8",
               "RoCE");
  EXPECT_ERROR(side.qp.connect(side.qp.address(), {.timeout = 32}), EINVAL, "timeout is 32");
  EXPECT_EQ(side.qp.state(), QpState::reset);
}

template <typename Options, typename Call>
void expect_bad_paths_refused(Call call) {
  EXPECT_ERROR(call(Options{.traffic_class = 256}), EINVAL, "traffic_class is 256", "0 to 255");
  EXPECT_ERROR(call(Options{.traffic_class = -1}), EINVAL, "traffic_class is -1");
  EXPECT_ERROR(call(Options{.service_level = 16}), EINVAL, "service_level is 16", "0 to 15");
  EXPECT_ERROR(call(Options{.service_level = 8}), EINVAL, "0 to 7 on RoCE");
  EXPECT_ERROR(call(Options{.ack_timeout = 32}), EINVAL, "ack_timeout is 32", "4.096");
  EXPECT_ERROR(call(Options{.device = "absent0"}), ENODEV, "absent0", Device::find().name());
}

TEST(PathOptions, ThatDoNotFitAreNamed) {
  const Server server = listen(own_host(), 0);
  expect_bad_paths_refused<ConnectionOptions>(
      [](const auto& options) { return Listener::bind(own_host(), 0, options); });
  expect_bad_paths_refused<ConnectionOptions>(
      [&](const auto& options) { return Connection::connect(own_host(), server.port(), options, patience); });
  expect_bad_paths_refused<PeerOptions>([](const auto& options) { return listen(own_host(), 0, options); });
  expect_bad_paths_refused<PeerOptions>(
      [&](const auto& options) { return verbsmith::connect(own_host(), server.port(), options, patience); });
}

}  // namespace
}  // namespace verbsmith::test
