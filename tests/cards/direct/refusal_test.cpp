#include "cards/direct/fixture.hpp"

namespace verbsmith::test {
namespace {

template <typename Qp>
constexpr bool has_batches = requires { std::declval<Qp>().batch(); };
static_assert(has_batches<mlx5::DirectQp&> && !has_batches<mlx5::DirectQp>);

TEST_F(Direct, AFullQueueRefusesAndLosesNothing) {
  const mlx5::DirectQp qp = connected_qp();
  const QpCapacity granted = qp.capacity();
  const std::vector largest(granted.max_inline_data, std::byte{1});
  for (std::uint64_t id = 0; id < granted.max_send_wr; ++id) qp.post_write(largest, remote, {.id = id});
  EXPECT_ERROR(qp.post_send({}), ENOMEM, "the send queue is full");
  EXPECT_ERROR(qp.batch().post_send({}), ENOMEM, "the send queue is full");
  EXPECT_ERROR(qp.QueuePair::post_send({}), ENOMEM, "the send queue is full");
  for (std::uint64_t id = 0; id < granted.max_send_wr; ++id) EXPECT_EQ(next(cq).check().id(), id);
  qp.post_write({}, remote);
  next(cq).check();

  for (std::uint64_t id = 0; id < granted.max_recv_wr; ++id) qp.post_recv({}, id);
  EXPECT_ERROR(qp.post_recv({}), ENOMEM, "the receive queue is full");
}

TEST_F(Direct, ARequestThatDoesNotFitSaysWhy) {
  const mlx5::DirectQp qp = make_qp();
  EXPECT_ERROR(qp.post_recv({}), EINVAL, "RESET");
  EXPECT_ERROR(qp.post_send({}), EINVAL, "sends need RTS");
  connect(qp, peer.qp);
  const std::vector many(17, memory.slice(0, 1));
  EXPECT_ERROR(qp.post_send(many), EINVAL, "17 SGEs", "max_send_sge");
  EXPECT_ERROR(qp.post_recv(many), EINVAL, "17 SGEs");
  EXPECT_ERROR(qp.post_send(std::vector<std::byte>(2000)), EINVAL, "2000 bytes", "max_inline_data");
  EXPECT_ERROR(qp.post_read(memory.slice(0, 9), remote.slice(0, 8)), ERANGE);
  EXPECT_ERROR(qp.post_fetch_add(memory.slice(0, 4), remote, 1), ERANGE);
  MemoryRegion gone = pd.allocate(64 << 20);  // so large that freeing it unmaps it
  const Slice stale = gone.slice(0, 8);
  gone.close();
  EXPECT_ERROR(qp.post_send(stale, {.flags = SendFlags::inline_data}), EFAULT);
  EXPECT_ERROR(qp.post_invalidate(1), EOPNOTSUPP, "the direct data path cannot do");
  EXPECT_EQ(qp.native_ex(), nullptr);
  qp.post_write({}, remote, {.id = 1});
  EXPECT_EQ(next(cq).check().id(), 1U);
}

TEST_F(Direct, ARouteMustSuitTheQp) {
  const mlx5::DcTarget target = mlx5::create_dc_target(pd);
  const mlx5::DcRoute route(pd, target.address());
  const mlx5::DirectQp initiator(mlx5::create_dc_initiator(pd, {.cq = cq}));
  EXPECT_ERROR(initiator.post_send({}), EINVAL, "needs a route");
  auto ordinary = initiator.QueuePair::batch();
  ordinary.send(memory.slice(0, 8)).to(route);
  EXPECT_ERROR(ordinary.submit(), EINVAL, "DirectRoute");
  EXPECT_ERROR(initiator.post_send(mlx5::DirectRoute(route, 1), {}), EINVAL, "stream 1");
  EXPECT_ERROR(initiator.post_to({.opcode = IBV_WR_SEND}, {}), EINVAL, "more requests");
  EXPECT_ERROR(connected_qp().post_send(mlx5::DirectRoute(route), {}), EINVAL, "only a DC initiator");
  EXPECT_ERROR(mlx5::DirectRoute(mlx5::DcRoute()), EBADF);
}

// libmlx5 makes no room for a remote address in the entries of a QP that only sends.
TEST_F(Direct, ItsEntriesNeverOverrunARingThatWasMadeForSmallerOnes) {
  const mlx5::DirectQp qp(
      pd.create_qp({.send_cq = cq, .capacity = {16, 1, 1, 1, 44}, .operations = Operations::send}));
  connect(qp, peer.qp);
  std::uint64_t posted = 0;
  const auto batch = qp.batch();
  std::vector<std::byte> data(qp.capacity().max_inline_data);
  const auto post_all = [&] {
    for (;; ++posted) {
      fill(data, posted);
      batch.post_write(data, remote.slice(posted * data.size()));
    }
  };
  EXPECT_ERROR(post_all(), ENOMEM);
  ASSERT_GT(posted, 0U);
  EXPECT_EQ(posted, qp.capacity().max_send_wr);
  EXPECT_ERROR(pd.create_qp({.send_cq = cq, .capacity = {1, 1, 1, 1, 0}, .operations = Operations::send}),
               EINVAL, "raise max_send_wr");
  batch.submit();
  for (std::uint64_t index = 0; index < posted; ++index) {
    next(cq).check();
    EXPECT_TRUE(holds(peer.bytes(index * data.size(), data.size()), index));
  }
}

TEST_F(Direct, AQpWithoutSlicesPosts) {
  const mlx5::DirectQp qp = make_qp({4, 4, 0, 1, 0});
  EXPECT_EQ(qp.capacity().max_inline_data, 0U);
  connect(qp, peer.qp);
  qp.post_write({}, remote);
  next(cq).check();
}

TEST_F(Direct, TheCqMustHoldWhatItsQueuesCouldComplete) {
  mlx5::DirectQp first = make_qp({64, 128});
  EXPECT_ERROR(make_qp({64, 128}), EINVAL, "could overrun", "255");
  EXPECT_ERROR(mlx5::create_direct_srq(pd, cq, {.max_wr = 200}), EINVAL, "could overrun", "the SRQ");
  first.close();
  EXPECT_TRUE(make_qp({64, 128}));
}

TEST_F(Direct, ItTakesOnlyQueuesThatItCanDrive) {
  EXPECT_ERROR(pd.create_qp({.type = QpType::ud, .send_cq = cq}), EINVAL, "RC and DC", "UD");
  EXPECT_ERROR(pd.create_qp({.recv_cq = cq, .srq = pd.create_srq(SrqOptions())}), EINVAL,
               "create_direct_srq");
  EXPECT_ERROR(pd.create_qp({.srq = mlx5::create_direct_srq(pd, cq, {.max_wr = 8})}), EINVAL,
               "create_direct_srq");
  EXPECT_ERROR(pd.create_work_queue({.cq = cq}), EINVAL, "direct data path");
  EXPECT_ERROR(cq.arm(), EINVAL, "events");
  EXPECT_ERROR(cq.resize(999), EINVAL, "resized");
  EXPECT_ERROR(mlx5::DirectQp(pd.create_qp({})), EINVAL, "create_direct_cq");
  EXPECT_ERROR(mlx5::DirectCq(context.create_cq()), EINVAL, "create_direct_cq");
  EXPECT_ERROR(mlx5::DirectSrq(pd.create_srq(SrqOptions())), EINVAL, "create_direct_srq");
}

TEST_F(Direct, AnEmptyHandleThrows) {
  mlx5::DirectQp qp = make_qp();
  const auto batch = qp.batch();
  qp.close();
  EXPECT_ERROR(batch.submit(), EBADF);
  EXPECT_ERROR(qp.post_send({}), EBADF);
  EXPECT_ERROR(qp.post_recv({}), EBADF);
  EXPECT_ERROR(mlx5::DirectCq().poll_one(), EBADF);
  EXPECT_ERROR(mlx5::DirectSrq().post_recv({}), EBADF);
  EXPECT_ERROR(mlx5::create_direct_cq({}), EBADF);
}

TEST_F(Direct, ASmallMessageIsNeverCopiedToAnIova) {
  const mlx5::DirectQp qp = connected_qp();
  std::vector<std::byte> own(4096);
  const auto offset = reinterpret_cast<std::uintptr_t>(own.data()) % 4096;
  const MemoryRegion moved = pd.register_memory(own, Access::local_write, {.iova = 0x1000 + offset});
  EXPECT_ERROR(qp.post_recv(moved.slice(0, 8)), EINVAL, "iova");
}

}  // namespace
}  // namespace verbsmith::test
