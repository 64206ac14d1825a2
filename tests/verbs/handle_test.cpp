// Lifetimes, raw handles, and what a context tells about its device.
#include <functional>
#include <random>

#include "driver/driver.hpp"
#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

TEST(Lifetime, AChildKeepsItsParentsAlive) {
  const QueuePair qp = Context::open().create_pd().create_qp({});
  const MemoryRegion memory = qp.pd().allocate(64, full_access);
  qp.connect(qp.address());
  qp.post_fetch_add(memory.slice(0, 8), memory.remote().slice(8), 3);
  qp.send_cq().wait(patience).check();
  EXPECT_EQ(word_at(memory, 8), 3U);
  EXPECT_EQ(qp.context(), memory.pd().context());
  EXPECT_EQ(qp.send_cq().channel().context(), qp.context());
  EXPECT_FALSE(qp.srq());
}

TEST(Lifetime, EveryOrderOfClosingReleasesEverything) {
  const Pair keeps_the_driver_running;
  const auto descriptors = open_descriptors();
  std::mt19937 random(1);
  for (int round = 0; round < 20; ++round) {
    auto token = std::make_shared<int>();
    const std::weak_ptr<int> watched = token;
    std::vector<AnyHandle> handles;
    {
      const Context context = Context::open();
      const ProtectionDomain pd = context.create_pd();
      const CompletionChannel channel = context.create_channel();
      const CompletionQueue cq = context.create_cq({.channel = channel});
      const SharedReceiveQueue srq = pd.create_srq({});
      const QueuePair qp = pd.create_qp({.send_cq = cq, .recv_cq = cq, .srq = srq});
      handles = {context,
                 pd,
                 channel,
                 cq,
                 srq,
                 qp,
                 pd.create_address_handle(qp.address()),
                 pd.allocate(64, Access::none, {.keep_alive = {std::move(token)}})};
    }
    std::ranges::shuffle(handles, random);
    for (AnyHandle& handle : handles) handle.close();
    EXPECT_TRUE(watched.expired());
  }
  EXPECT_EQ(open_descriptors(), descriptors);
}

TEST(Lifetime, AnEmptyHandleThrows) {
  Side side;
  const ProtectionDomain moved = std::move(side.pd);
  EXPECT_ERROR(side.pd.allocate(1), EBADF, "protection domain", "empty");
  side.qp.close();
  side.qp.close();
  EXPECT_EQ(side.qp.native(), nullptr);
  EXPECT_ERROR(side.qp.state(), EBADF, "QP");
  EXPECT_ERROR(CompletionQueue().wait(0s), EBADF);
  EXPECT_ERROR(Context().create_cq(), EBADF);
  EXPECT_ERROR(ProtectionDomain::adopt(nullptr), EINVAL, "null");
}

TEST(Lifetime, TheInlineCallsOfAClosedHandleThrowToo) {
  Side side({.qp = {.operations = Operations::send}});
  ExtendedCompletionQueue cq = side.context.create_extended_cq();
  SharedReceiveQueue srq = side.pd.create_srq({});
  AddressHandle route = side.pd.create_address_handle(side.qp.address());
  CompletionChannel channel = cq.channel();
  const MemoryRegion& memory = side.memory;
  const QueuePair& qp = side.qp;
  for (AnyHandle* handle : std::initializer_list<AnyHandle*>{&side.context, &side.pd, &side.memory, &side.qp,
                                                             &cq, &srq, &route, &channel}) {
    handle->close();
  }
#define CALL(expression) {#expression, [&] { static_cast<void>(expression); }}
  const std::pair<const char*, std::function<void()>> calls[] = {CALL(qp.post_send({})),
                                                                 CALL(qp.post_recv({})),
                                                                 CALL(qp.post_write({}, {})),
                                                                 CALL(qp.post_send_to({}, {})),
                                                                 CALL(qp.post(ibv_send_wr{})),
                                                                 CALL(qp.batch()),
                                                                 CALL(qp.number()),
                                                                 CALL(memory.slice()),
                                                                 CALL(memory.bytes()),
                                                                 CALL(memory.remote()),
                                                                 CALL(memory.lkey()),
                                                                 CALL(cq.poll()),
                                                                 CALL(cq.poll_one()),
                                                                 CALL(cq.start_poll()),
                                                                 CALL(cq.next_poll()),
                                                                 CALL(cq.current()),
                                                                 CALL(cq.capacity()),
                                                                 CALL(srq.post_recv({})),
                                                                 CALL(route.to(1)),
                                                                 CALL(channel.fd()),
                                                                 CALL(side.pd.handle()),
                                                                 CALL(side.context.name()),
                                                                 CALL(WorkQueue().post_recv({})),
                                                                 CALL(MemoryWindow().rkey())};
  for (const auto& [name, call] : calls) EXPECT_TRUE(fails(call, EBADF, {"empty"})) << name;
  cq.end_poll();
}

TEST(Lifetime, ARefusedCloseIsReportedAndCanBeRepeated) {
  ProtectionDomain pd = Context::open().create_pd();
  MemoryRegion unknown_child = ProtectionDomain::borrow(pd.native()).allocate(64);
  EXPECT_ERROR(pd.close(), EBUSY, "still exists");
  EXPECT_EQ(pd.allocate(8).size(), 8U);
  unknown_child.close();
  pd.close();
  EXPECT_FALSE(pd);
}

TEST(Lifetime, EventsThatNobodyTookDoNotBlockDestruction) {
  Pair pair;
  CompletionQueue cq = pair.client.qp.send_cq();
  const CompletionChannel channel = cq.channel();
  for (const bool take : {true, false}) {
    cq.arm();
    pair.client.qp.post_write({}, pair.client.remote);
    Wait(patience).until_readable({channel.fd()}, "the event");
    if (take) {
      EXPECT_EQ(channel.wait(), cq);
    }
  }
  pair.client.qp.close();
  cq.close();
  EXPECT_FALSE(channel.poll());
}

TEST(RawHandle, ABorrowedObjectOutlivesItsHandle) {
  const Pair pair;
  {
    const QueuePair borrowed = QueuePair::borrow(pair.client.qp.native());
    EXPECT_EQ(borrowed, pair.client.qp);
    EXPECT_EQ(borrowed.pd(), pair.client.pd);
    borrowed.post_write({}, pair.client.remote, {.id = 1});
    EXPECT_EQ(borrowed.send_cq().wait(patience).check().id(), 1U);
  }
  EXPECT_EQ(pair.client.qp.state(), QpState::rts);
}

TEST(RawHandle, AnAdoptedObjectIsDestroyedWithItsHandle) {
  ProtectionDomain pd = Context::open().create_pd();
  std::array<std::byte, 64> buffer{};
  MemoryRegion region = MemoryRegion::adopt(driver::get().verbs.reg_mr_iova2(
      pd.native(), buffer.data(), buffer.size(), reinterpret_cast<std::uintptr_t>(buffer.data()), 0));
  EXPECT_EQ(region.bytes().data(), buffer.data());
  EXPECT_ERROR(pd.close(), EBUSY);
  region.close();
  EXPECT_NO_THROW(pd.close());
}

TEST(RawHandle, InlineVerbsWorkOnNativePointers) {
  const Pair pair;
  ibv_recv_wr request{.wr_id = 6};
  ibv_recv_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_recv(pair.server.qp.native(), &request, &refused), 0);
  pair.client.qp.post_send({});
  EXPECT_EQ(pair.server.received().id(), 6U);
}

TEST(Device, AProviderContextServesAsAnyOther) {
  const Device device = Device::find();
  Side client({}, device.open_with([&](ibv_device* native) {
    EXPECT_EQ(native, device.native());
    return driver::get().verbs.open_device(native);
  }));
  Side server;
  connect(client, server);
  client.qp.post_write({}, client.remote);
  EXPECT_TRUE(client.next_send().ok());
}

TEST(Device, AgreesWithItsContext) {
  const Device device = devices().at(0);
  const Context context = Context::open(device.name());
  EXPECT_EQ(context.device().name(), device.name());
  EXPECT_EQ(device.guid(), be64toh(context.query_device().node_guid));
  EXPECT_EQ(device.node_type(), NodeType::channel_adapter);
  EXPECT_EQ(context.query_device_ex().orig_attr.max_qp_wr, context.query_device().max_qp_wr);
  EXPECT_TRUE(has(context.features(), DeviceFeatures::rc_rnr_nak));
  EXPECT_EQ(context.query_port().state, IBV_PORT_ACTIVE);
  EXPECT_EQ(context.pkey_index(1, context.query_pkey(1, 0)), 0);
  EXPECT_EQ(context.poll_event().has_value(), false);
  EXPECT_ERROR(context.wait_event(1ms), ETIMEDOUT, "asynchronous event");
}

TEST(Device, TheGidQueriesAgree) {
  const Context context = Context::open();
  const std::vector<GidEntry> table = context.query_gid_table();
  ASSERT_GE(table.size(), 1U);
  for (const GidEntry& entry : table) {
    EXPECT_EQ(context.query_gid(entry.port, entry.index), entry.gid);
    EXPECT_EQ(context.query_gid_entry(entry.port, entry.index).type, entry.type);
    if (entry.type == GidType::roce_v2 && entry.port == 1) {
      EXPECT_EQ(context.pick_gid(1, entry.gid).gid, entry.gid);
    }
  }
  const bool has_ipv4 = std::ranges::any_of(table, [](const GidEntry& entry) { return entry.gid.is_ipv4(); });
  EXPECT_EQ(context.pick_gid().gid.is_ipv4(), has_ipv4);
  EXPECT_TRUE(context.query_gid(1, context.query_port().gid_tbl_len - 1).is_zero());
  EXPECT_ERROR(context.query_gid_table(std::span<ibv_gid_entry>()), EINVAL, "0 entries");
}

TEST(QueuePair, ReportsWhatItWasGiven) {
  const Pair pair({.connect = {.mtu = Mtu::bytes_512, .timeout = 15, .retry_count = 3, .rnr_retry = 4}});
  const auto [attributes, creation] = pair.client.qp.query();
  EXPECT_EQ(attributes.qp_state, IBV_QPS_RTS);
  EXPECT_EQ(attributes.path_mtu, IBV_MTU_512);
  EXPECT_EQ(attributes.dest_qp_num, pair.server.qp.number());
  EXPECT_EQ(attributes.sq_psn, pair.client.qp.address().psn);
  EXPECT_EQ(attributes.rq_psn, pair.server.qp.address().psn);
  EXPECT_EQ(std::tuple(attributes.timeout, attributes.retry_cnt, attributes.rnr_retry), std::tuple(15, 3, 4));
  EXPECT_EQ(creation.qp_type, IBV_QPT_RC);
  EXPECT_GE(pair.client.qp.capacity().max_inline_data, 64U);
}

TEST(QueuePair, TheRawFormPassesBackTheCapacity) {
  const Side side;
  const CompletionQueue cq = side.context.create_cq();
  ibv_qp_init_attr attributes{
      .send_cq = cq.native(), .recv_cq = cq.native(), .cap = {5, 5, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  const QueuePair qp = side.pd.create_qp(attributes, {cq});
  EXPECT_GE(attributes.cap.max_send_wr, 5U);
  EXPECT_EQ(attributes.cap.max_send_wr, qp.capacity().max_send_wr);
  EXPECT_EQ(qp.recv_cq(), cq);
}

}  // namespace
}  // namespace verbsmith::test
