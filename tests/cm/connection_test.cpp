#include <algorithm>
#include <vector>

#include "cm/peers.hpp"
#include "support/strict.hpp"

namespace verbsmith::test {
namespace {

using ::testing::Each;

constexpr std::size_t message_size = 1024;
constexpr int rounds = 100;
const ConnectionOptions one_receive{.qp = {.capacity = {.max_send_wr = 1, .max_recv_wr = 1}}};

void send_filled(const Connection& connection, const MemoryRegion& region, char letter) {
  std::ranges::fill(region.bytes(), static_cast<std::byte>(letter));
  connection.qp().post_send(region.slice());
  connection.wait_send(patience);
}

void receive_filled(const Connection& connection, const MemoryRegion& region, char letter) {
  connection.qp().post_recv(region.slice());
  ASSERT_EQ(connection.wait_recv(patience).byte_len(), message_size);
  ASSERT_EQ(std::ranges::count(region.bytes(), static_cast<std::byte>(letter)), message_size);
}

// Each side posts its receive only after its send has completed, so sends often find none.
TEST(Connection, ReferenceExchangeWithAForkedServer) {
  const Context opened = Context::open();
  ASSERT_GT(opened.query_device().max_qp, 0);
  const std::string host = own_host();
  const Peer server(Placement::processes, [&](const Line& line) {
    const auto listener = Listener::bind(host, 7471, one_receive);
    line.meet();
    const auto peer = listener.accept(patience);
    const auto region = peer.pd().allocate(message_size);
    for (int round = 0; round < rounds; ++round) {
      receive_filled(peer, region, 'c');
      send_filled(peer, region, 's');
    }
    peer.disconnect();
  });
  server.line().meet();
  const auto client = Connection::connect(host, 7471, one_receive, patience);
  const auto region = client.pd().allocate(message_size);
  for (int round = 0; round < rounds; ++round) {
    send_filled(client, region, 'c');
    receive_filled(client, region, 's');
  }
  client.wait_disconnect(patience);
}

TEST(Connection, EachSideKnowsBothAddresses) {
  const auto listener = Listener::bind(own_host(), 0);
  ASSERT_NE(listener.port(), 0);
  const auto [client, server] = connect_to(listener);
  EXPECT_EQ(client.peer_address(), listener.address());
  EXPECT_EQ(server.local_address(), listener.address());
  EXPECT_EQ(server.peer_address(), client.local_address());
  EXPECT_NE(client.local_address().port(), 0);
  EXPECT_TRUE(client.connected() && server.connected());
}

TEST(Connection, PrivateDataArrivesPaddedAndLeadsToRemoteMemory) {
  const auto listener = Listener::bind(own_host(), 0);
  Connection server;
  MemoryRegion target;
  auto accepting = in_thread([&] {
    server = listener.next_request(patience);
    target = server.pd().allocate(8, Access::local_write | Access::remote_write | Access::remote_read);
    server.establish({.private_data = target.remote().to_bytes()}, patience);
  });
  const auto client =
      Connection::connect(own_host(), listener.port(), {.parameters = {.private_data = "hello"}}, patience);
  accepting.join();
  EXPECT_EQ(server.private_data().text(), "hello");
  EXPECT_EQ(server.private_data().size(), 56U);
  EXPECT_EQ(client.private_data().size(), 196U);

  const auto remote = RemoteSlice::from_bytes(client.private_data().bytes());
  const auto local = client.pd().allocate(16);
  std::ranges::fill(local.bytes().first(8), std::byte{7});
  client.qp().post_write(local.slice(0, 8), remote);
  client.wait_send(patience);
  client.qp().post_read(local.slice(8, 8), remote);
  client.wait_send(patience);
  EXPECT_THAT(local.bytes(), Each(std::byte{7}));
}

TEST(Connection, ParametersReachBothQueuePairs) {
  const auto listener = Listener::bind(
      own_host(), 0, {.parameters = {.responder_resources = 2, .initiator_depth = 1, .rnr_retry_count = 3}});
  const auto [client, server] = connect_to(
      listener, own_host(),
      {.parameters = {
           .responder_resources = 4, .initiator_depth = 8, .retry_count = 5, .rnr_retry_count = 7}});
  const ibv_qp_attr active = client.qp().query().attributes;
  const ibv_qp_attr passive = server.qp().query().attributes;
  EXPECT_EQ(active.max_rd_atomic, 2);
  EXPECT_EQ(passive.max_dest_rd_atomic, 2);
  EXPECT_EQ(passive.max_rd_atomic, 1);
  EXPECT_EQ(active.max_dest_rd_atomic, 1);
  EXPECT_EQ(active.retry_cnt, 5);
  EXPECT_EQ(passive.retry_cnt, 5);
  EXPECT_EQ(active.rnr_retry, 3);
  EXPECT_EQ(passive.rnr_retry, 7);
  // Only a peer that retries for ever is told to retry soon.
  EXPECT_EQ(active.min_rnr_timer, 12);
  EXPECT_EQ(passive.min_rnr_timer, 0);
}

TEST(Connection, ARejectionCarriesItsData) {
  const auto listener = Listener::bind(own_host(), 0);
  const auto rejecting = in_thread([&] { listener.next_request(patience).reject("full"); });
  try {
    std::ignore = Connection::connect(own_host(), listener.port(), patience);
    FAIL() << "connected";
  } catch (const Rejected& rejected) {
    EXPECT_EQ(rejected.reason(), 28);
    EXPECT_EQ(rejected.private_data().text(), "full");
    EXPECT_EQ(rejected.private_data().size(), 148U);
  }
}

TEST(Connection, WildcardListenersTakeAnyLocalAddress) {
  for (const char* wildcard : {"", "0.0.0.0", "::"}) {
    const auto listener = Listener::bind(wildcard, 0);
    EXPECT_FALSE(listener.id().has_device());
    const auto [client, server] = connect_to(listener);
    EXPECT_EQ(server.local_address().host(), own_host());
    EXPECT_EQ(listener.id().pd(), server.pd());
    expect_delivery(client.qp(), server.qp());
  }
}

TEST(Connection, TheSoftDeviceServesAllLoopbackAddresses) {
  const Breaks on_purpose("unknown-gid");
  if (!on_soft_engine()) GTEST_SKIP() << "loopback addresses belong to no real device";
  for (const char* host : {"::1", "127.4.5.6"}) {
    const auto [client, server] = connect_to(Listener::bind(host, 0), host);
    EXPECT_EQ(client.peer_address().host(), host);
    expect_delivery(server.qp(), client.qp());
  }
}

TEST(Connection, MessagesBeforeADisconnectAreStillReturned) {
  const auto [client, server] = connected_pair();
  const auto region = server.pd().allocate(8);
  server.qp().post_recv(region.slice());
  server.qp().post_recv(region.slice());
  client.qp().post_send({});
  client.wait_send(patience);
  client.disconnect();
  client.disconnect();
  server.wait_disconnect(patience);
  EXPECT_EQ(server.wait_recv(patience).byte_len(), 0U);
  // One for the flushed receive, and one with nothing posted.
  EXPECT_ERROR(server.wait_recv(patience), ECONNRESET, own_host());
  EXPECT_ERROR(server.wait_recv(patience), ECONNRESET, own_host());
  EXPECT_FALSE(server.connected());
}

TEST(Connection, ADisconnectWakesEveryWaitingThread) {
  for (int round = 0; round < 5; ++round) {
    const Ends pair = connected_pair();
    const Connection& server = pair.server;
    const auto sender = in_thread([&] { EXPECT_ERROR(server.wait_send(patience), ECONNRESET); });
    const auto receiver = in_thread([&] { EXPECT_ERROR(server.wait_recv(patience), ECONNRESET); });
    const auto watcher = in_thread([&] { server.wait_disconnect(patience); });
    EXPECT_ERROR(server.wait_disconnect(10ms), ETIMEDOUT);
    pair.client.disconnect();
  }
}

TEST(Connection, APeersDeathEndsTheWaitAndFreesItsPort) {
  const std::string host = own_host();
  Peer server(Placement::processes, [&](const Line& line) {
    const auto listener = Listener::bind(host, 0);
    line.exchange(listener.port());
    listener.accept(patience).wait_disconnect(patience);
  });
  const std::uint16_t port = server.line().exchange(std::uint16_t{});
  const auto client = Connection::connect(host, port, patience);
  const auto region = client.pd().allocate(8);
  client.qp().post_recv(region.slice());
  server.kill();
  EXPECT_ERROR(client.wait_recv(patience), ECONNRESET);
  EXPECT_EQ(Listener::bind(host, port).port(), port);
}

TEST(Connection, AForkedChildLeavesItsParentsConnectionAlone) {
  Ends pair = connected_pair();
  {
    const Peer child(Placement::processes, [&](const Line&) { pair = {}; });
  }
  EXPECT_TRUE(pair.client.connected() && pair.server.connected());
  expect_delivery(pair.client.qp(), pair.server.qp());
}

TEST(Connection, WaitsOnInheritedIdsFailAtOnce) {
  const auto listener = Listener::bind(own_host(), 0);
  const Ends pair = connect_to(listener);
  const Peer child(Placement::processes, [&](const Line&) {
    EXPECT_ERROR(listener.accept(patience), EINVAL, "forked");
    EXPECT_ERROR(pair.server.wait_recv(patience), EINVAL, "forked");
    EXPECT_ERROR(pair.server.wait_disconnect(patience), EINVAL, "forked");
  });
}

TEST(Connection, ARequestMayComeJustBeforeItsListenerListens) {
  const Breaks on_purpose("loopback-listener");
  if (!on_soft_engine()) GTEST_SKIP() << "on a real device that is a race";
  for (const PortSpace space : {PortSpace::tcp, PortSpace::udp}) {
    const CmId listener = CmId::create(space);
    listener.bind(own_address());
    const CmId client = CmId::create(space);
    client.resolve_address(listener.local_address());
    client.resolve_route();
    EXPECT_ERROR(client.connect({}, 0s), ETIMEDOUT);
    listener.listen();
    EXPECT_EQ(listener.next_request(patience).peer_address(), client.local_address());
  }
}

TEST(Connection, ResourcesOutliveTheirConnection) {
  Ends pair = connected_pair();
  const QueuePair qp = pair.server.qp();
  const auto region = pair.server.pd().allocate(8);
  qp.post_recv(region.slice());
  pair.server.close();
  pair.client.wait_disconnect(patience);
  EXPECT_EQ(qp.recv_cq().wait(patience).native().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_ERROR(pair.server.disconnect(), EBADF, "closed");
}

TEST(Connection, UsesAPdOfTheCallersOwnContext) {
  const ProtectionDomain pd = Context::open().create_pd();
  const auto [client, server] = connect_to(Listener::bind(own_host(), 0, {.pd = pd}), own_host(), {.pd = pd});
  EXPECT_EQ(client.qp().pd(), pd);
  EXPECT_EQ(server.qp().pd(), pd);
  expect_delivery(client.qp(), server.qp());
}

TEST(Connection, StepsGoOnAfterATimeout) {
  const auto listener = Listener::bind(own_host(), 0);
  EXPECT_ERROR(listener.accept(1ms), ETIMEDOUT, "request");
  const auto client = Connection::prepare(listener.address(), {}, patience);
  EXPECT_ERROR(client.establish({}, 1ms), ETIMEDOUT, "accept");
  Wait(patience).until_readable({listener.fd()}, "the request");
  EXPECT_ERROR(listener.accept(0s), ETIMEDOUT, "confirm");
  client.establish({}, patience);
  const auto server = listener.accept(patience);
  EXPECT_ERROR(server.wait_recv(1ms), ETIMEDOUT);
  expect_delivery(client.qp(), server.qp());
}

TEST(Listener, AWaitCanBeCancelled) {
  const auto listener = Listener::bind(own_host(), 0);
  const Cancellation stop;
  const auto waiting =
      in_thread([&] { EXPECT_ERROR(listener.accept(Wait(patience).cancelled_by(stop)), ECANCELED); });
  stop.cancel();
}

TEST(Listener, PassesOverAPeerThatGaveUp) {
  const auto listener = Listener::bind(own_host(), 0);
  {
    const auto impatient = Connection::prepare(listener.address(), {}, patience);
    EXPECT_ERROR(impatient.establish({}, 0s), ETIMEDOUT);
    Wait(patience).until_readable({listener.fd()}, "the request");
  }
  const auto [client, server] = connect_to(listener);
  EXPECT_EQ(server.peer_address(), client.local_address());
}

TEST(Listener, ServesManyPeersFromSeveralThreads) {
  constexpr int threads = 3;
  constexpr int each = 5;
  const auto listener = Listener::bind(own_host(), 0);
  const std::string host = own_host();
  std::vector<std::jthread> workers;
  for (int thread = 0; thread < threads; ++thread) {
    workers.push_back(in_thread([&] {
      for (int peer = 0; peer < each; ++peer) listener.accept(patience).disconnect();
    }));
    workers.push_back(in_thread([&] {
      for (int peer = 0; peer < each; ++peer) {
        Connection::connect(host, listener.port(), patience).wait_disconnect(patience);
      }
    }));
  }
}

TEST(SoftDisconnect, WaitsAWhileForCompletionsThatAPollerHasNotSeen) {
  const Breaks on_purpose("cm-races,late-completions");
  if (!on_soft_engine()) GTEST_SKIP() << "the kernel reports it when it arrives";
  const Ends ends = connected_pair();
  const CompletionQueue cq = ends.server.qp().recv_cq();
  ends.server.qp().post_recv({});
  ASSERT_FALSE(cq.poll_one());
  ends.client.qp().post_send({});
  ends.client.wait_send(patience);
  const Wait grace = Wait(250ms).started();
  ends.client.disconnect();
  ends.server.wait_disconnect(patience);
  EXPECT_TRUE(grace.expired());
  EXPECT_TRUE(cq.wait(0s).ok());
}

}  // namespace
}  // namespace verbsmith::test
