// Looking at and steering the fabric through the C++ library. tests/cluster has the tests with several hosts.
#include <gmock/gmock.h>

#include "soft/wire/status.hpp"
#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

using cluster::Process;

Process process_with(std::uint32_t qp_number) {
  for (const Process& process : cluster::processes()) {
    if (std::ranges::count(process.qps, qp_number, &cluster::QpStatus::number) != 0) return process;
  }
  throw std::runtime_error("no process shows that QP");
}

cluster::QpStatus status_of(const QueuePair& qp) {
  const Process process = process_with(qp.number());
  return *std::ranges::find(process.qps, qp.number(), &cluster::QpStatus::number);
}

TEST(Cluster, ShowsQueuesRegionsAndCounters) {
  const Pair pair({.connect = {.mtu = Mtu::bytes_1024}});
  for (int receive = 0; receive < 3; ++receive) pair.server.qp.post_recv(pair.server.memory.slice());
  for (const std::size_t length : {10, 2500}) pair.client.qp.post_send(pair.client.memory.slice(0, length));
  pair.client.qp.post_read(pair.client.memory.slice(0, 64), pair.client.remote);
  pair.client.sent();

  const cluster::QpStatus client = status_of(pair.client.qp);
  EXPECT_EQ(client.state, QpState::rts);
  EXPECT_EQ(client.peer_number, pair.server.qp.number());
  EXPECT_EQ(client.peer_address, "127.0.0.1");
  EXPECT_EQ(std::tuple(client.sends_outstanding, client.send_slots_in_use), std::tuple(0, 2));
  const cluster::QpStatus server = status_of(pair.server.qp);
  EXPECT_EQ(server.receives_posted, 1U);
  EXPECT_EQ(std::tuple(client.traffic.sent_packets, client.traffic.sent_bytes), std::tuple(5, 2510));
  EXPECT_EQ(std::tuple(server.traffic.received_packets, server.traffic.received_bytes), std::tuple(5, 2510));
  EXPECT_EQ(std::tuple(server.traffic.sent_bytes, client.traffic.received_bytes), std::tuple(64, 64));

  const Process process = process_with(server.number);
  EXPECT_EQ(process.pid, getpid());
  EXPECT_EQ(std::ranges::find(process.cqs, server.receive_cq, &cluster::QueueStatus::handle)->entries, 2U);
  const auto region =
      std::ranges::find(process.regions, pair.server.memory.rkey(), &cluster::RegionStatus::key);
  ASSERT_NE(region, process.regions.end());
  EXPECT_EQ(std::tuple(region->length, region->access), std::tuple(8192, full_access));
}

TEST(Cluster, APortKeepsTheCountsOfQpsThatAreGone) {
  const Side witness;
  const auto sent = [&] { return process_with(witness.qp.number()).ports.at(0).traffic.sent_bytes; };
  const std::uint64_t before = sent();
  {
    const Pair pair;
    pair.client.qp.post_write(pair.client.memory.slice(0, 777), pair.client.remote);
    pair.client.sent();
  }
  EXPECT_EQ(sent() - before, 777U);
}

TEST(Cluster, ShowsWhyEachSideFailed) {
  const Pair pair;
  pair.client.qp.post_write(pair.client.memory.slice(0, 8), with_wrong_key(pair.client.remote));
  pair.client.qp.post_send({});
  EXPECT_EQ(status_of(pair.client.qp).failure, Status::remote_access_error);
  EXPECT_EQ(status_of(pair.client.qp).traffic.requester_errors, 1U);
  EXPECT_EQ(status_of(pair.server.qp).event, EventType::qp_access_error);
}

TEST(Cluster, RulesAreAddedToAndLiftedFromAnotherProcess) {
  const Peer peer(Placement::processes, [](const Line& line) {
    const LinkedSide side(line);
    for (const Status status : {Status::success, Status::fatal_error}) {
      side.meet();
      side.qp.post_write(side.memory.slice(0, 8), side.remote);
      EXPECT_EQ(side.next_send().status(), status);
      side.meet();
    }
    side.meet();
  });
  const LinkedSide side(peer.line());
  const cluster::Target target{.pid = process_with(side.peer.qp_num).pid};
  constexpr const char* rule = "fail:status=FATAL_ERR";
  EXPECT_EQ(cluster::add_faults(target, rule).processes, 1U);
  EXPECT_EQ(cluster::lift_faults(target, rule).changes, 1U);
  EXPECT_ERROR(cluster::lift_faults(target, rule), ENOENT, rule);
  EXPECT_ERROR(cluster::add_faults(target, "drop:device=none"), ENODEV, "refuses", "none");
  for (int meeting = 0; meeting < 2; ++meeting) side.meet();
  cluster::add_faults(target, rule);
  for (int meeting = 0; meeting < 2; ++meeting) side.meet();
  EXPECT_THAT(process_with(side.peer.qp_num).rules, testing::ElementsAre(testing::FieldsAre(rule, 1)));
  side.meet();
}

TEST(Cluster, AStatusThatIsCutShortIsNotRead) {
  const soft::Status status{.process = {.time = 7}, .command = "rping", .qps = {{.number = 5}}};
  const std::string bytes = soft::encode_status(status);
  EXPECT_EQ(soft::decode_status(bytes + "the rest of a longer one").value().qps.at(0).number, 5U);
  for (std::size_t size = 0; size < bytes.size(); ++size)
    EXPECT_FALSE(soft::decode_status(bytes.substr(0, size)));
}

TEST(Cluster, APartitionRuleHoldsBackADisconnectUntilItIsLifted) {
  const auto listener = Listener::bind("127.0.0.1", 0);
  const Peer peer(Placement::processes, [&](const Line& line) {
    auto connection = Connection::connect("127.0.0.1", line.exchange(std::uint16_t{}), patience);
    line.meet();
    {
      const Faults cut("partition:peer=127.0.0.1");
      connection = {};
      line.meet();
      line.meet();
    }
    line.meet();
  });
  peer.line().exchange(listener.port());
  const auto connection = listener.accept(patience);
  for (int meeting = 0; meeting < 2; ++meeting) peer.line().meet();
  EXPECT_ERROR(connection.wait_disconnect(moment), ETIMEDOUT);
  peer.line().meet();
  connection.wait_disconnect(patience);
  peer.line().meet();
}

}  // namespace
}  // namespace verbsmith::test
