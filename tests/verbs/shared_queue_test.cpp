// Shared receive queues: plain, XRC and tag matching.
#include <fcntl.h>
#include <infiniband/tm_types.h>

#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

TEST(Srq, ServesItsQpsInOrderOfArrival) {
  const Side client;
  const Side server;
  const SharedReceiveQueue srq = server.pd.create_srq({.max_wr = 8});
  const CompletionQueue cq = server.context.create_cq();
  const std::array senders = {client.pd.create_qp({}), client.pd.create_qp({})};
  const std::array receivers = {server.pd.create_qp({.recv_cq = cq, .srq = srq}),
                                server.pd.create_qp({.recv_cq = cq, .srq = srq})};
  for (const int index : {0, 1}) connect(senders[index], receivers[index]);
  EXPECT_EQ(receivers[0].srq(), srq);
  EXPECT_ERROR(receivers[0].post_recv({}), any_errno, "SRQ");

  for (std::uint64_t id = 0; id < 4; ++id) {
    fill(client.bytes(0, 100), id);
    // Before its receive, so that the send has to wait for the SRQ.
    senders[id % 2].post_send(client.memory.slice(0, 100));
    srq.post_recv(server.memory.slice(100 * id, 100), id);
    const Completion completion = cq.wait(patience).check();
    EXPECT_EQ(completion.id(), id);
    EXPECT_EQ(completion.qp_num(), receivers[id % 2].number());
    EXPECT_TRUE(holds(server.bytes(100 * id, 100), id));
    senders[id % 2].send_cq().wait(patience).check();
  }
}

TEST(Srq, ReportsItsLimitOnce) {
  const Side side;
  const SharedReceiveQueue srq = side.pd.create_srq({.max_wr = 16});
  const QueuePair receiver = side.pd.create_qp({.srq = srq});
  connect(side.qp, receiver);
  const auto consume = [&] {
    side.qp.post_send({});
    side.sent();
    receiver.recv_cq().wait(patience).check();
  };
  for (int count = 0; count < 4; ++count) srq.post_recv({});
  EXPECT_ERROR(srq.set_limit(1000), EINVAL, "srq_limit is 1000");
  srq.set_limit(3);
  EXPECT_EQ(srq.query().srq_limit, 3U);

  consume();
  EXPECT_FALSE(side.context.poll_event());
  consume();
  const AsyncEvent event = wait_for_event(side.context, EventType::srq_limit_reached);
  EXPECT_TRUE(event.concerns(srq));
  EXPECT_FALSE(event.concerns(receiver) || event.port());
  EXPECT_EQ(srq.query().srq_limit, 0U);
  consume();
  EXPECT_FALSE(side.context.poll_event());
}

TEST(Srq, KeepsItsReceivesWhenResized) {
  const Side side;
  REQUIRE_FEATURE(has(side.context.features(), DeviceFeatures::srq_resize));
  const SharedReceiveQueue srq = side.pd.create_srq({.max_wr = 2});
  const QueuePair receiver = side.pd.create_qp({.srq = srq});
  connect(side.qp, receiver);
  srq.post_recv({}, 7);
  srq.resize(100);
  EXPECT_GE(srq.query().max_wr, 100U);
  side.qp.post_send({});
  EXPECT_EQ(receiver.recv_cq().wait(patience).check().id(), 7U);
}

/// An XRC domain with two SRQs, and a QP of each kind connected to the other half's.
struct XrcSide : Side {
  explicit XrcSide(const Line& line) : Side({.qp = {.type = QpType::xrc_send}}) {
    const QpAddress peer_sender = line.exchange(qp.address());
    qp.connect(line.exchange(receiver.address()));
    receiver.connect(peer_sender);
    remote = line.exchange(memory.remote());
    remote_srqs = line.exchange(std::array{srqs[0].number(), srqs[1].number()});
  }

  XrcDomain domain = context.open_xrc_domain();
  CompletionQueue cq = context.create_cq();
  std::array<SharedReceiveQueue, 2> srqs = {pd.create_srq({.xrc_domain = domain, .cq = cq}),
                                            pd.create_srq({.xrc_domain = domain, .cq = cq})};
  QueuePair receiver = domain.create_qp();
  std::array<std::uint32_t, 2> remote_srqs{};
};

class Xrc : public TwoSided {
 protected:
  void SetUp() override { REQUIRE_FEATURE(has(Context::open().features(), DeviceFeatures::xrc)); }
};
VERBSMITH_IN_BOTH_PLACEMENTS(Xrc);

TEST_P(Xrc, EachSendReachesTheSrqThatItNames) {
  const auto half = [](const Line& line) {
    const XrcSide side(line);
    fill(side.bytes(0, 1000), 1);
    for (const unsigned index : {0, 1})
      side.srqs[index].post_recv(side.memory.slice(1000 + 1000 * index, 1000), index);
    side.qp.post_write(side.memory.slice(0, 1000), side.remote.slice(4000),
                       {.remote_srq = side.remote_srqs[0]});
    side.sent();
    for (const unsigned index : {1, 0}) {
      side.qp.post_send(side.memory.slice(0, 1000), {.remote_srq = side.remote_srqs[index]});
      side.sent();
      EXPECT_EQ(side.cq.wait(patience).check().id(), index);
      EXPECT_TRUE(holds(side.bytes(1000 + 1000 * index, 1000), 1));
    }
    EXPECT_TRUE(holds(side.bytes(4000, 1000), 1));
    line.meet();
  };
  const Peer peer(GetParam(), half);
  half(peer.line());
}

TEST_P(Xrc, AnUnknownSrqNumberFailsTheSend) {
  const Peer peer(GetParam(), [](const Line& line) {
    const XrcSide side(line);
    side.srqs[0].post_recv(side.memory.slice());
    line.meet();
    EXPECT_TRUE(side.cq.poll().empty());
  });
  const XrcSide side(peer.line());
  side.qp.post_send({}, {.remote_srq = side.remote_srqs[0] ^ 0x700});
  const Status status = side.next_send().status();
  EXPECT_TRUE(status == Status::remote_invalid_request || status == Status::remote_invalid_rd_request ||
              status == Status::remote_access_error)
      << status;
  peer.line().meet();
}

TEST(XrcDomain, OnAFileIsSharedAndItsQpLivesWhileAnyoneHasItOpen) {
  const Context context = Context::open();
  REQUIRE_FEATURE(has(context.features(), DeviceFeatures::xrc));
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  const XrcDomain first = context.open_xrc_domain(fileno(file.get()));
  const XrcDomain second = context.open_xrc_domain(fileno(file.get()));
  EXPECT_ERROR(context.open_xrc_domain(
                   {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fileno(file.get()), O_CREAT | O_EXCL}),
               any_errno, "XRC domain");

  QueuePair created = first.create_qp();
  const std::uint32_t number = created.number();
  EXPECT_ERROR(context.open_xrc_domain().open_qp(number), EINVAL);
  QueuePair opened = second.open_qp(number);
  created.modify({.state = QpState::init, .port = 1, .pkey_index = 0, .access = Access::none});
  created.close();
  EXPECT_EQ(opened.state(), QpState::init);
  opened.close();
  EXPECT_ERROR(first.open_qp(number), EINVAL);
}

TEST(TagMatching, DeliversByTagAndLeavesTheRestToPlainReceives) {
  const Side side;
  REQUIRE_FEATURE(side.context.query_device_ex().tm_caps.max_num_tags > 0);
  const ExtendedCompletionQueue cq =
      side.context.create_extended_cq({.fields = CompletionFields::standard | CompletionFields::tag_info});
  const SharedReceiveQueue srq = side.pd.create_srq({.max_wr = 64, .cq = cq, .max_tags = 8});
  const QueuePair receiver = side.pd.create_qp({.recv_cq = cq, .srq = srq});
  connect(side.qp, receiver);
  const auto send = [&](std::uint64_t tag) {
    const ibv_tmh header{.opcode = IBV_TMH_EAGER, .tag = htobe64(tag)};
    std::memcpy(side.memory.bytes().data(), &header, sizeof(header));
    fill(side.bytes(sizeof(header), 100), tag);
    side.qp.post_send(side.memory.slice(0, sizeof(header) + 100));
    side.sent();
    return cq.wait(patience).check();
  };

  srq.add_tag(side.memory.slice(1000, 100), {.id = 1, .tag = 0x10, .mask = 0xf0}, {.id = 11});
  EXPECT_EQ(cq.wait(patience).check().opcode(), CompletionOpcode::tag_add);
  srq.remove_tag(srq.add_tag(side.memory.slice(2000, 100), {.id = 2, .tag = 0x20}, {.signaled = false}));
  EXPECT_EQ(cq.wait(patience).check().opcode(), CompletionOpcode::tag_delete);
  srq.post_recv(side.memory.slice(3000, 200), 3);

  EXPECT_EQ(send(0x17).id(), 1U);
  EXPECT_TRUE(holds(side.bytes(1000, 100), 0x17));
  EXPECT_EQ(send(0x20).id(), 3U);
  srq.sync_tags({.unexpected_count = 1});
  EXPECT_EQ(cq.wait(patience).check().opcode(), CompletionOpcode::tag_sync);
}

}  // namespace
}  // namespace verbsmith::test
