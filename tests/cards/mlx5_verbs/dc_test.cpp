#include "fixture.hpp"

namespace verbsmith::test {
namespace {

template <typename Route>
constexpr bool is_a_target = requires(Batch batch) { batch.send(Slice()).to(std::declval<Route>()); };
template <typename Route>
constexpr bool has_streams = requires { std::declval<Route>().stream(1); };
static_assert(is_a_target<mlx5::DcRoute&> && is_a_target<DcDestination> && !is_a_target<mlx5::DcRoute>);
static_assert(has_streams<mlx5::DcRoute&> && !has_streams<mlx5::DcRoute>);

class Dc : public OnMlx5 {
 protected:
  Status write(const mlx5::DcInitiator& from, const DcDestination& to, std::size_t offset = 1024) const {
    auto batch = from.batch();
    batch.write(memory.slice(0, 8), memory.remote().slice(offset)).to(to).signaled();
    batch.submit();
    return sent(from).status();
  }
  [[nodiscard]] mlx5::DcRoute route_with_wrong_key() const {
    mlx5::DcAddress address = target.address();
    ++address.key;
    return {route.port(), address};
  }

  mlx5::DcTarget target = mlx5::create_dc_target(pd, {.key = 0x1122334455667788});
  mlx5::DcRoute route{pd, mlx5::DcAddress::from_bytes(target.address().to_bytes())};
};

TEST_F(Dc, CarriesEveryOperation) {
  const mlx5::DcInitiator initiator = mlx5::create_dc_initiator(
      pd, {.operations = Operations::send_with_immediate | Operations::write | Operations::read |
                         Operations::fetch_add | Operations::compare_swap});
  fill(bytes(0, 200), 1);
  target.srq().post_recv(memory.slice(1000, 200), 7);
  auto batch = initiator.batch();
  batch.send(memory.slice(0, 200), 0xabcd).to(route);
  batch.write(memory.slice(0, 200), memory.remote().slice(2000)).to(route);
  batch.read(memory.slice(3000, 200), memory.remote().slice(2000)).to(route);
  batch.fetch_add(memory.slice(4008, 8), memory.remote().slice(4000), 5).to(route);
  batch.compare_swap(memory.slice(4016, 8), memory.remote().slice(4000), 5, 9).to(route).signaled(3);
  batch.submit();

  EXPECT_EQ(sent(initiator).check().id(), 3U);
  const Completion received = target.recv_cq().wait(patience).check();
  EXPECT_EQ(received.id(), 7U);
  EXPECT_EQ(received.immediate(), 0xabcdU);
  for (const std::size_t offset : {1000, 2000, 3000}) EXPECT_TRUE(holds(bytes(offset, 200), 1)) << offset;
  EXPECT_EQ(word_at(memory, 4000), 9U);
  EXPECT_EQ(word_at(memory, 4016), 5U);
}

TEST_F(Dc, AWrongKeyFailsTheInitiatorUntilItIsRestarted) {
  const mlx5::DcInitiator initiator = mlx5::create_dc_initiator(pd);
  fill(bytes(0, 8), 2);
  EXPECT_EQ(write(initiator, route_with_wrong_key()), Status::remote_access_error);
  EXPECT_EQ(initiator.state(), QpState::error);
  EXPECT_TRUE(untouched(bytes(1024, 8)));
  initiator.restart();
  EXPECT_EQ(write(initiator, route), Status::success);
  EXPECT_TRUE(holds(bytes(1024, 8), 2));
}

TEST_F(Dc, AFailedStreamLeavesTheOthersRunning) {
  const mlx5::DcInitiator initiator = mlx5::create_dc_initiator(pd, {.streams = 2, .max_failed_streams = 2});
  const mlx5::DcRoute wrong = route_with_wrong_key();
  EXPECT_EQ(write(initiator, wrong.stream(500)), Status::remote_access_error);
  EXPECT_EQ(write(initiator, route.stream(500)), Status::flushed);
  EXPECT_EQ(write(initiator, route.stream(1)), Status::success);
  EXPECT_ERROR(mlx5::reset_stream(initiator, 1), EINVAL, "may not have failed");
  mlx5::reset_stream(initiator, 500);
  EXPECT_EQ(write(initiator, route.stream(500)), Status::success);
}

TEST_F(Dc, ARequestThatLacksItsTargetIsRefusedAndPostsNothing) {
  const mlx5::DcInitiator initiator = mlx5::create_dc_initiator(pd);
  fill(bytes(0, 8), 3);
  {
    auto batch = initiator.batch();
    batch.write(memory.slice(0, 8), memory.remote().slice(512)).to(route);
    batch.write(memory.slice(0, 8), memory.remote().slice(512));
    EXPECT_ERROR(batch.submit(), EINVAL, "has no target");
  }
  EXPECT_ERROR(write(initiator, route.stream(1)), EINVAL, "stream");
  EXPECT_ERROR(write(initiator, mlx5::DcRoute()), EINVAL, "has no target");
  EXPECT_ERROR(write(initiator, {route.port().native(), 0, 1 << 24}), EINVAL, "24 bits");
  EXPECT_ERROR(initiator.post_send(memory.slice(0, 8)), EINVAL, "only batches");
  EXPECT_ERROR(initiator.post_recv(memory.slice(0, 8)), EINVAL, "no receive queue");
  EXPECT_ERROR(initiator.post_bind(pd.create_window(WindowType::type_1), {memory}), EINVAL, "DC QP");
  EXPECT_ERROR(initiator.connect(target.address().qp), EINVAL, "no single peer");
  EXPECT_EQ(write(initiator, route), Status::success);
  EXPECT_TRUE(untouched(bytes(512, 8)));
}

TEST_F(Dc, BadOptionsAreNamed) {
  EXPECT_ERROR(mlx5::create_dc_initiator(pd, {.streams = 3}), EINVAL, "power of two");
  EXPECT_ERROR(mlx5::create_dc_initiator(pd, {.streams = 1 << 20}), EINVAL, "DCI", "2^20 streams");
  EXPECT_ERROR(mlx5::create_dc_initiator(pd, {.capacity = {.max_send_wr = 0}}), EINVAL, "max_send_wr");
  EXPECT_ERROR(mlx5::create_dc_initiator(pd, {.requests = mlx5::Requests::map_list}), EOPNOTSUPP, "map_list");
  EXPECT_ERROR(mlx5::create_dc_target({}), EBADF);
  EXPECT_ERROR(mlx5::DcAddress::from_bytes(bytes(0, 34)), EINVAL, "35 bytes");
}

TEST_F(Dc, ASmallMessageReachesARegionWithAnIova) {
  const MemoryRegion relocated = pd.allocate(64, Access::local_write, {.iova = 0x1000});
  const mlx5::DcTarget late = mlx5::create_dc_target(pd);
  const mlx5::DcInitiator initiator = mlx5::create_dc_initiator(pd);
  late.srq().post_recv(relocated.slice());
  fill(bytes(0, 8), 4);
  const mlx5::DcRoute to_late(route.port(), late.address());
  auto batch = initiator.batch();
  batch.send(memory.slice(0, 8)).to(to_late);
  batch.submit();
  late.recv_cq().wait(patience).check();
  EXPECT_TRUE(holds(relocated.bytes().first(8), 4));
}

}  // namespace
}  // namespace verbsmith::test
