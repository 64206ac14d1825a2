// Calls that a device refuses, and what the library says about them on any driver.
#include <sys/mman.h>
#include <sys/resource.h>

#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

using std::to_string;

class Refusal : public testing::Test, protected Side {
 protected:
  void move_to_init() const {
    qp.modify({.state = QpState::init, .port = 1, .pkey_index = 0, .access = Access::none});
  }
  void move_to_rtr(const ibv_ah_attr& route) const {
    qp.modify({.state = QpState::rtr,
               .route = route,
               .mtu = Mtu::bytes_1024,
               .dest_qp_num = qp.number(),
               .rq_psn = 0,
               .max_dest_rd_atomic = 1,
               .min_rnr_timer = 1});
  }

  const ibv_device_attr limits = context.query_device();
};

TEST_F(Refusal, AnUnknownDeviceListsTheKnownOnes) {
  EXPECT_ERROR(Context::open("mlx9_9"), ENODEV, "mlx9_9", context.name());
}

TEST_F(Refusal, QueriesNameTheirRange) {
  EXPECT_ERROR(context.query_port(0), any_errno, "no port 0");
  EXPECT_ERROR(context.query_port(limits.phys_port_cnt + 1), any_errno, "no port");
  const int slots = context.query_port().gid_tbl_len;
  EXPECT_ERROR(context.query_gid_entry(1, slots), any_errno, "outside", to_string(slots));
  EXPECT_ERROR(context.query_gid_entry(1, slots - 1), ENODATA, "empty", "filled slots are: 0");
  EXPECT_ERROR(context.query_pkey(1, 40000), any_errno, "40000");
}

TEST_F(Refusal, QueuesNameTheLimitThatTheyExceed) {
  EXPECT_ERROR(context.create_cq(limits.max_cqe + 1), EINVAL, "max_cqe", to_string(limits.max_cqe));
  EXPECT_ERROR(context.create_extended_cq(limits.max_cqe + 1), EINVAL, "max_cqe");
  EXPECT_ERROR(context.create_cq({.vector = context.completion_vectors()}), EINVAL, "vector");
  EXPECT_ERROR(qp.send_cq().resize(limits.max_cqe + 1), EINVAL, "max_cqe");
  const std::uint32_t too_deep = limits.max_qp_wr + 1;
  EXPECT_ERROR(pd.create_qp({.send_cq = qp.send_cq(), .capacity = {.max_send_wr = too_deep}}), EINVAL,
               "max_send_wr", to_string(too_deep), to_string(limits.max_qp_wr));
  EXPECT_ERROR(pd.create_qp({.capacity = {.max_recv_sge = 5000}}), EINVAL, "max_recv_sge", "5000");
  EXPECT_ERROR(pd.create_qp({.capacity = {.max_inline_data = 1 << 20}}), EINVAL, "max_inline_data");
  EXPECT_ERROR(pd.create_srq({.max_wr = limits.max_srq_wr + 1U}), EINVAL, "max_srq_wr");
}

TEST_F(Refusal, MissingParentsAreCaughtBeforeTheProviderFollowsThem) {
  ibv_qp_init_attr no_cq{.cap = QpCapacity().native(), .qp_type = IBV_QPT_RC};
  EXPECT_ERROR(pd.create_qp(no_cq, {}), EINVAL, "send CQ");
  ibv_qp_init_attr_ex no_domain{.qp_type = IBV_QPT_XRC_RECV};
  EXPECT_ERROR(context.create_qp(no_domain, {}), EINVAL, "XRC domain");
  EXPECT_ERROR(pd.create_srq({.max_tags = 4}), EINVAL, "a CQ");
  EXPECT_ERROR(pd.create_work_queue({}), EINVAL, "CQ");
}

TEST_F(Refusal, RegistrationNamesTheMissingAccess) {
  EXPECT_ERROR(pd.allocate(64, Access::remote_write), EINVAL, "LOCAL_WRITE");
}

TEST_F(Refusal, RegistrationNamesMemoryThatIsReadOnlyOrUnmapped) {
  const std::size_t page = getpagesize();
  auto* pages =
      static_cast<std::byte*>(mmap(nullptr, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  munmap(pages + page, page);
  EXPECT_ERROR(pd.register_memory(pages, page, Access::local_write), EFAULT, "read-only");
  EXPECT_ERROR(pd.register_memory(pages, 3 * page, Access::none), EFAULT, "not mapped", to_string(3 * page));
  EXPECT_EQ(pd.register_memory(pages, page, Access::remote_read).size(), page);
  munmap(pages, 3 * page);
}

TEST_F(Refusal, RegistrationNamesTheMemlockLimitAndHowToRaiseIt) {
  if (on_soft_engine()) GTEST_SKIP() << "the soft device locks no memory";
  const Peer child(Placement::processes, [](const Line&) {
    const ProtectionDomain domain = Context::open().create_pd();
    const rlimit limit{65536, 65536};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    constexpr uid_t nobody = 65534;
    ASSERT_TRUE(getuid() != 0 || setuid(nobody) == 0) << "root is exempt from the limit";
    EXPECT_ERROR(domain.allocate(1 << 20), ENOMEM, "1048576 bytes", "memlock limit of 65536", "ulimit -l");
  });
}

TEST_F(Refusal, AnAttributeOutOfRangeIsNamed) {
  EXPECT_ERROR(qp.connect(qp.address(), {.max_rd_atomic = 255}), EINVAL, "RTR", "rd_atomic", "255");
}

TEST_F(Refusal, TransitionsNameTheStatesAndTheAttributes) {
  EXPECT_ERROR(qp.modify({.state = QpState::rts}), EINVAL, "RESET", "RTS");
  EXPECT_ERROR(qp.modify({.state = QpState::init, .port = 1, .pkey_index = 0}), EINVAL,
               "needs IBV_QP_ACCESS_FLAGS");
  EXPECT_ERROR(
      qp.modify({.state = QpState::init, .port = 1, .pkey_index = 0, .access = Access::none, .qkey = 1}),
      EINVAL, "must not have IBV_QP_QKEY");
  EXPECT_ERROR(qp.modify({.state = QpState::init, .port = 9, .pkey_index = 0, .access = Access::none}),
               EINVAL, "no port 9");
  EXPECT_ERROR(qp.activate(), EINVAL, "connect");
  EXPECT_EQ(qp.state(), QpState::reset);
}

TEST_F(Refusal, RoceNeedsAGlobalRouteFromAFilledSlot) {
  REQUIRE_FEATURE(context.query_port().link_layer == IBV_LINK_LAYER_ETHERNET);
  move_to_init();
  EXPECT_ERROR(move_to_rtr({.dlid = 1, .port_num = 1}), any_errno, "INIT", "RTR", "global");
  const ibv_ah_attr route = context.route_to(qp.address().gid, 0, {.gid_index = 31});
  EXPECT_ERROR(move_to_rtr(route), any_errno, "slot 31", verbsmith::to_string(qp.address().gid));
  EXPECT_ERROR(pd.create_address_handle(route), any_errno, "slot 31");
  EXPECT_EQ(qp.state(), QpState::init);
}

TEST_F(Refusal, ASendNeedsRts) {
  move_to_init();
  EXPECT_ERROR(qp.post_send({}, {.id = 4}), EINVAL, "id 4", "INIT", "RTS");
}

TEST_F(Refusal, AFullQueueSaysSo) {
  qp.connect(qp.address());
  const auto post_many = [](auto post) {
    for (int count = 0; count < 1000; ++count) post();
  };
  EXPECT_ERROR(post_many([&] { qp.post_send({}, {.flags = SendFlags::none}); }), ENOMEM,
               "send queue is full");
  const Pair pair;
  EXPECT_ERROR(post_many([&] { pair.client.qp.post_recv({}); }), ENOMEM, "receive queue is full");
  const SharedReceiveQueue srq = pd.create_srq({.max_wr = 4});
  EXPECT_ERROR(post_many([&] { srq.post_recv({}); }), ENOMEM, "SRQ", "queue is full");
}

TEST_F(Refusal, APostNamesTheRequestAndTheLimit) {
  qp.connect(qp.address());
  const QpCapacity capacity = qp.capacity();
  const std::vector slices(64, memory.slice(0, 1));
  EXPECT_ERROR(qp.post_recv(slices), any_errno, "64 SGEs");
  EXPECT_ERROR(qp.post_send(memory.slice(), {.flags = SendFlags::inline_data}), any_errno, "8192 bytes",
               "max_inline_data is " + to_string(capacity.max_inline_data));

  ibv_send_wr third{.wr_id = 30, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr second{
      .wr_id = 20, .next = &third, .sg_list = Slices(slices).native(), .num_sge = 64, .opcode = IBV_WR_SEND};
  const ibv_send_wr first{
      .wr_id = 10, .next = &second, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  qp.post_recv({});
  try {
    qp.post(first);
    FAIL();
  } catch (const PostError& error) {
    EXPECT_EQ(error.position(), 1U);
    EXPECT_ERROR(throw error, any_errno, "request 1 of the list", "id 20", "max_send_sge");
  }
  EXPECT_EQ(sent().id(), 10U);
  EXPECT_ERROR(qp.send_cq().wait(moment), ETIMEDOUT);
}

TEST_F(Refusal, ALackingFeatureIsNamedWithTheDevice) {
  const auto expect_named = [&](auto call, std::string_view feature) {
    if (supported(call)) return;
    EXPECT_TRUE(fails(call, EOPNOTSUPP, {feature, context.name()}) ||
                fails(call, EPROTONOSUPPORT, {feature, context.name()}));
  };
  expect_named([&] { return context.open_xrc_domain(); }, "XRC");
  expect_named([&] { return pd.create_qp({.type = QpType::raw_packet}); }, "RAW_PACKET");
  expect_named([&] { return context.allocate_device_memory(64); }, "device memory");
  expect_named([&] { return context.create_counters(); }, "counters");
  expect_named([&] { return qp.query_ece(); }, "ECE");
}

TEST_F(Refusal, AProviderThatCannotOpenTheDeviceIsReported) {
  const auto refusing = [](ibv_device*) -> ibv_context* {
    errno = EPERM;
    return nullptr;
  };
  EXPECT_ERROR(context.device().open_with(refusing), EPERM, context.name());
}

}  // namespace
}  // namespace verbsmith::test
