// Where the soft device follows the specification or a NIC, and Soft-RoCE is lenient or lacks the feature.
#include <infiniband/tm_types.h>
#include <poll.h>

#include "support/peers.hpp"
#include "support/strict.hpp"

namespace verbsmith::test {
namespace {

TEST(Slots, ComeBackOnlyWhenASignaledCompletionIsPolled) {
  const Pair pair({.qp = {.capacity = {.max_send_wr = 3}}});
  const Side& client = pair.client;
  const auto write = [&](SendFlags flags) {
    client.qp.post_write(client.memory.slice(0, 8), client.remote, {.flags = flags});
  };
  for (int round = 0; round < 2; ++round) {
    write(SendFlags::none);
    write(SendFlags::none);
    write(SendFlags::signaled);
    EXPECT_ERROR(write(SendFlags::signaled), ENOMEM, "full");
    client.sent();
  }
}

TEST(Nesting, OfBatchesOrOfPollsIsRefusedAndLeavesTheQueueGood) {
  const Context context = Context::open();
  const ExtendedCompletionQueue cq = context.create_extended_cq();
  const Side side({.qp = {.send_cq = cq, .operations = Operations::fetch_add}}, context);
  side.qp.connect(side.qp.address());
  const auto add_one = [&](Batch&& batch) {
    batch.fetch_add(side.memory.slice(8, 8), side.memory.remote(), 1).signaled();
    batch.submit();
  };
  {
    Batch outer = side.qp.batch();
    EXPECT_ERROR(add_one(side.qp.batch()), EDEADLK, "within another");
    EXPECT_ERROR(outer.submit(), EDEADLK, "");
  }
  add_one(side.qp.batch());
  unsigned completions = 0;
  for (const CompletionView completion : cq.poll()) {
    EXPECT_ERROR(std::ignore = cq.start_poll(), EDEADLK, "polling the CQ already");
    completions += completion.ok() ? 1 : 0;
  }
  EXPECT_EQ(completions, 1U);
  EXPECT_EQ(word_at(side.memory, 0), 1U);
}

TEST(QpCreation, RefusesAnAttributeOfAnotherType) {
  const Side side;
  const auto error_with = [&](ibv_qp_type type, std::uint32_t field) {
    ibv_cq* cq = side.qp.send_cq().native();
    ibv_qp_init_attr_ex wanted{.send_cq = cq,
                               .recv_cq = cq,
                               .cap = {1, 1, 1, 1},
                               .qp_type = type,
                               .comp_mask = IBV_QP_INIT_ATTR_PD | field,
                               .pd = side.pd.native()};
    ibv_context* context = side.context.native();
    return verbs_get_ctx(context)->create_qp_ex(context, &wanted) == nullptr ? errno : 0;
  };
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
    EXPECT_EQ(error_with(type, IBV_QP_INIT_ATTR_MAX_TSO_HEADER), EOPNOTSUPP);
    EXPECT_EQ(error_with(type, IBV_QP_INIT_ATTR_RX_HASH), EOPNOTSUPP);
    EXPECT_EQ(error_with(type, IBV_QP_INIT_ATTR_IND_TABLE), EINVAL);
  }
}

TEST(Mtu, ThatDiffersFailsTheFirstMessageOfSeveralPackets) {
  const Side client;
  const Side server;
  client.qp.connect(server.qp.address(), {.mtu = static_cast<Mtu>(IBV_MTU_4096)});
  server.qp.connect(client.qp.address(), {.mtu = static_cast<Mtu>(IBV_MTU_1024)});
  client.qp.post_write(client.memory.slice(0, 1024), server.memory.remote());
  EXPECT_TRUE(client.next_send().ok());
  client.qp.post_write(client.memory.slice(0, 1025), server.memory.remote());
  EXPECT_EQ(client.next_send().native().status, IBV_WC_REM_INV_REQ_ERR);
}

TEST(Draining, FinishesWhatHasBegunAndHoldsTheRest) {
  const Pair pair;
  const auto& [client, server] = pair;
  client.qp.post_send(client.memory.slice(0, 8), {.id = 1});
  client.qp.modify({.state = QpState::sqd, .notify_when_drained = true});
  client.qp.post_write(client.memory.slice(0, 8), client.remote, {.id = 2});
  EXPECT_EQ(client.qp.query().attributes.sq_draining, 1);

  server.qp.post_recv(server.memory.slice());
  EXPECT_TRUE(wait_for_event(client.context, EventType{IBV_EVENT_SQ_DRAINED}).concerns(client.qp));
  EXPECT_EQ(client.sent().id(), 1U);
  EXPECT_FALSE(client.qp.send_cq().poll_one());
  client.qp.modify({.state = QpState::rts});
  EXPECT_EQ(client.sent().id(), 2U);
}

TEST(UnreliableSendError, StopsOnlyTheSendQueueUntilItIsRestarted) {
  const Pair pair({.qp = {.type = QpType::uc}});
  const auto& [client, server] = pair;
  server.qp.post_recv(server.memory.slice());
  client.qp.post_recv(client.memory.slice());
  client.qp.post_send(Slice({client.memory.iova(), 8, client.memory.lkey() + 1}));
  client.qp.post_send(client.memory.slice(0, 8));
  EXPECT_EQ(client.next_send().native().status, IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(client.next_send().native().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(client.qp.state(), QpState::sqe);

  server.qp.post_send(server.memory.slice(0, 5));
  EXPECT_EQ(client.received().byte_len(), 5U);
  client.qp.modify({.state = QpState::rts});
  client.qp.post_send(client.memory.slice(0, 6));
  EXPECT_EQ(server.received().byte_len(), 6U);
}

TEST(Address, OnAnotherHostIsRefusedWithTheReason) {
  const Breaks on_purpose("unknown-gid");
  const Side side;
  QpAddress peer = side.qp.address();
  peer.gid = Gid::parse("::ffff:203.0.113.9");
  EXPECT_ERROR(side.qp.connect(peer), EHOSTUNREACH, "203.0.113.9", "no other host");
}

TEST(Fork, GivesTheChildEventsOfItsOwnOnAnInheritedChannel) {
  const Side side;
  const CompletionQueue cq = side.qp.send_cq();
  {
    const Peer child(Placement::processes, [&](const Line&) {
      EXPECT_ERROR(side.qp.post_recv(side.memory.slice()), EINVAL);
      const QueuePair qp = side.pd.create_qp({.send_cq = cq});
      qp.connect(qp.address());
      cq.arm();
      qp.post_write(side.memory.slice(0, 8), side.memory.remote().slice(8, 8));
      Wait(patience).until_readable({cq.channel().fd()}, "the event");
    });
  }
  pollfd channel{cq.channel().fd(), POLLIN};
  EXPECT_EQ(::poll(&channel, 1, 0), 0);
}

struct Tags : testing::Test {
  Tags() { connect(side.qp, receiver); }

  void send(std::uint8_t opcode, std::uint64_t tag, std::uint32_t length) const {
    const struct {
      ibv_tmh tag;
      ibv_rvh rendezvous;
    } heading{{.opcode = opcode, .tag = htobe64(tag)},
              {htobe64(side.memory.iova() + 1000), htobe32(side.memory.rkey()), htobe32(length)}};
    std::memcpy(side.memory.bytes().data(), &heading, sizeof heading);
    side.qp.post_send(side.memory.slice(0, sizeof heading));
    side.sent();
  }

  [[nodiscard]] ibv_wc next() const { return cq.wait(patience).native(); }

  Side side;
  CompletionQueue cq = side.context.create_cq();
  SharedReceiveQueue srq = side.pd.create_srq({.cq = cq, .max_tags = 8});
  QueuePair receiver = side.pd.create_qp({.recv_cq = cq, .srq = srq, .capacity = {.max_send_wr = 0}});
};

TEST_F(Tags, AddedBeforeSoftwareHasSeenAnUnexpectedMessageWaitForTheSync) {
  srq.post_recv(side.memory.slice(2000, 100), 1);
  srq.post_recv(side.memory.slice(2000, 100), 2);
  send(IBV_TMH_EAGER, 5, 0);
  EXPECT_EQ(next().wr_id, 1U);
  srq.add_tag(side.memory.slice(3000, 100), {.id = 3, .tag = 5}, {.unexpected_count = 0});
  EXPECT_EQ(next().wc_flags, IBV_WC_TM_SYNC_REQ);
  send(IBV_TMH_EAGER, 5, 0);
  EXPECT_EQ(next().wr_id, 2U);
  srq.sync_tags({.signaled = false, .unexpected_count = 2});
  send(IBV_TMH_EAGER, 5, 0);
  EXPECT_EQ(next().wr_id, 3U);
}

TEST_F(Tags, ARendezvousIsFetchedAndFinishedByTheDevice) {
  fill(side.bytes(1000, 500), 9);
  side.qp.post_recv(side.memory.slice(2000, 64));
  srq.add_tag(side.memory.slice(3000, 500), {.id = 3, .tag = 5}, {.signaled = false});
  send(IBV_TMH_RNDV, 5, 500);
  EXPECT_EQ(next().wc_flags, IBV_WC_TM_MATCH);
  EXPECT_EQ(next().wc_flags, IBV_WC_TM_DATA_VALID);
  EXPECT_TRUE(holds(side.bytes(3000, 500), 9));
  side.received();
  EXPECT_EQ(side.memory.bytes()[2000], std::byte{IBV_TMH_FIN});
}

TEST_F(Tags, ARendezvousThatDoesNotFitIsLeftToSoftware) {
  srq.add_tag(side.memory.slice(3000, 100), {.id = 3, .tag = 5}, {.signaled = false});
  send(IBV_TMH_RNDV, 5, 500);
  EXPECT_EQ(next().status, IBV_WC_TM_RNDV_INCOMPLETE);
  EXPECT_EQ(side.memory.bytes()[3000], std::byte{IBV_TMH_RNDV});
  EXPECT_EQ(receiver.state(), QpState::rts);
}

}  // namespace
}  // namespace verbsmith::test
