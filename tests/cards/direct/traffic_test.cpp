#include <future>

#include "cards/direct/fixture.hpp"

namespace verbsmith::test {
namespace {

constexpr SendOptions unsignaled{.flags = SendFlags::none};

TEST_F(Direct, SendsAndReceivesOfEverySizeArrive) {
  const mlx5::DirectQp qp = connected_qp();
  for (const std::uint32_t size : {0, 1, 32, 33, 64, 65, 4000}) {
    fill(bytes(0, size), size);
    peer.qp.post_recv(peer.memory.slice());
    qp.post_send({memory.slice(0, size / 2), memory.slice(size / 2, size - size / 2)},
                 {.id = 7, .immediate = size});
    EXPECT_EQ(peer.received().immediate(), size);
    EXPECT_EQ(next(cq).check().id(), 7U);

    qp.post_recv({memory.slice(4096, 10), memory.slice(4106)}, 8);
    peer.qp.post_send(peer.memory.slice(0, size));
    const Completion receive = next(cq).check();
    EXPECT_EQ(receive.id(), 8U);
    EXPECT_EQ(receive.byte_len(), size);
    EXPECT_TRUE(holds(bytes(4096, size), size));
    peer.sent();
  }
}

TEST_F(Direct, WritesReadsAndAtomicsReachThePeersMemory) {
  const mlx5::DirectQp qp = connected_qp();
  std::array<std::byte, 90> unregistered{};
  fill(unregistered, 3);
  qp.post_write(unregistered, remote.slice(100), unsignaled);
  unregistered = {};
  qp.post_read(memory.slice(0, 90), remote.slice(100), {.flags = SendFlags::none});
  qp.post_fetch_add(memory.slice(96, 8), remote, 5, {.flags = SendFlags::none});
  qp.post_compare_swap(memory.slice(104, 8), remote, 5, 9, {.flags = SendFlags::signaled | SendFlags::fence});
  EXPECT_EQ(next(cq).check().opcode(), CompletionOpcode::compare_swap);
  EXPECT_TRUE(holds(bytes(0, 90), 3));
  EXPECT_EQ(word_at(memory, 104), 5U);
  EXPECT_EQ(word_at(peer.memory, 0), 9U);
}

TEST_F(Direct, ABatchPostsAtSubmitOrNotAtAll) {
  const mlx5::DirectQp qp = connected_qp();
  fill(bytes(0, 100), 1);
  qp.batch().post_write(memory.slice(0, 100), remote, {.id = 1});
  const auto batch = qp.batch();
  batch.post_write(memory.slice(0, 100), remote.slice(100), {.id = 2});
  EXPECT_ERROR(batch.post_write(memory.slice(0, 100), remote.slice(0, 99)), ERANGE);
  batch.post_write(memory.slice(0, 100), remote.slice(200), {.id = 3});
  EXPECT_ERROR(cq.wait(moment), ETIMEDOUT);
  batch.submit();
  EXPECT_EQ(next(cq).check().id(), 2U);
  EXPECT_EQ(next(cq).check().id(), 3U);
  EXPECT_TRUE(untouched(peer.bytes(0, 100)));
  EXPECT_TRUE(holds(peer.bytes(200, 100), 1));
}

TEST_F(Direct, ABatchWhoseHandleWasClosedPostsNothing) {
  mlx5::DirectQp other = connected_qp();
  fill(bytes(0, 100), 1);
  {
    mlx5::DirectQp qp = other;
    const auto batch = qp.batch();
    batch.post_write(memory.slice(0, 100), remote, {.id = 1});
    qp.close();
    EXPECT_ERROR(batch.submit(), EBADF);
  }
  other.post_write(memory.slice(0, 100), remote.slice(100), {.id = 2});
  EXPECT_EQ(next(cq).check().id(), 2U);
  EXPECT_TRUE(untouched(peer.bytes(0, 100)));

  const auto outlives_the_qp = other.batch();
  outlives_the_qp.post_write(memory.slice(0, 100), remote);
  other.close();
  EXPECT_ERROR(outlives_the_qp.submit(), EBADF);
}

TEST_F(Direct, ItsCountersWrap) {
  const mlx5::DirectQp qp = make_qp({64, 64, 1, 1, 8});
  qp.connect(qp.address());
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  while (sent < 70'000) {
    const auto batch = qp.batch();
    for (std::size_t slot = 0; slot < 64; ++slot, ++sent) {
      qp.post_recv(memory.slice(8 * slot, 8), slot);
      batch.post_send(std::as_bytes(std::span(&sent, 1)), slot == 63 ? SendOptions() : unsignaled);
    }
    batch.submit();
    for (int count = 0; count < 65; ++count) {
      const Completion completion = next(cq).check();
      if (completion.opcode() != CompletionOpcode::recv) continue;
      ASSERT_EQ(word_at(memory, 8 * completion.id()), received++);
    }
  }
  EXPECT_EQ(received, sent);
}

TEST_F(Direct, ALoopThatEndsEarlyLosesNothing) {
  const mlx5::DirectQp qp = connected_qp();
  for (std::uint64_t id = 0; id < 4; ++id) qp.post_write({}, remote, {.id = id});
  std::vector<std::uint64_t> ids;
  for (const Wait wait = Wait(patience).started(); ids.size() < 4 && !wait.expired();) {
    for (const Completion& completion : cq.poll()) {
      ids.push_back(completion.id());
      break;
    }
  }
  EXPECT_EQ(ids, (std::vector<std::uint64_t>{0, 1, 2, 3}));
}

TEST_F(Direct, ManyQpsShareACq) {
  const mlx5::DirectCq large = mlx5::create_direct_cq(context, 4000);
  std::vector<mlx5::DirectQp> qps;
  for (int count = 0; count < 150; ++count) {
    const auto& qp = qps.emplace_back(pd.create_qp({.send_cq = large, .recv_cq = large, .capacity = {2, 2}}));
    qp.connect(qp.address());
  }
  for (const mlx5::DirectQp& qp : qps) {
    qp.post_recv({}, qp.number());
    qp.post_send({}, {.id = qp.number()});
  }
  for (std::size_t count = 0; count < 2 * qps.size(); ++count) {
    const Completion completion = next(large).check();
    EXPECT_EQ(completion.id(), completion.qp_num());
  }
}

TEST_F(Direct, OneInitiatorReachesTargetsThatShareAnSrq) {
  const mlx5::DirectCq arrivals = mlx5::create_direct_cq(context, 7);
  const mlx5::DirectSrq srq = mlx5::create_direct_srq(pd, arrivals, {.max_wr = 3});
  const std::array targets{mlx5::create_dc_target(pd, {.key = 1, .srq = srq, .cq = arrivals}),
                           mlx5::create_dc_target(pd, {.key = 2, .srq = srq, .cq = arrivals})};
  const mlx5::DirectQp initiator(mlx5::create_dc_initiator(pd, {.cq = cq, .streams = 2}));
  for (unsigned round = 0; round < 20; ++round) {
    const mlx5::DcTarget& target = targets.at(round % 2);
    const mlx5::DirectRoute route(mlx5::DcRoute(pd, target.address()), round % 2);
    const std::uint32_t size = 5 * round;
    fill(bytes(0, size), round);
    srq.post_recv(memory.slice(1000, 100), round);
    initiator.post_write(route, memory.slice(0, size), memory.remote().slice(2000), unsignaled);
    initiator.post_read(route, memory.slice(3000, size), memory.remote().slice(2000),
                        {.flags = SendFlags::none});
    initiator.post_send(route, memory.slice(0, size), {.immediate = round});
    next(cq).check();
    const Completion receive = next(arrivals).check();
    EXPECT_EQ(receive.id(), round);
    EXPECT_EQ(receive.immediate(), round);
    EXPECT_EQ(receive.qp_num(), target.number());
    EXPECT_TRUE(holds(bytes(1000, size), round));
    EXPECT_TRUE(holds(bytes(3000, size), round));
  }
}

TEST_F(Direct, OrdinaryCallsShareItsQueuesFromAnyThread) {
  const QueuePair qp = connected_qp();  // NOLINT(cppcoreguidelines-slicing): that is what it tests
  auto poller = std::async(std::launch::async, [ordinary = qp.send_cq()] {
    std::uint64_t sum = 0;
    for (int count = 0; count < 16; ++count) sum += ordinary.wait(patience).check().id();
    return sum;
  });
  for (std::uint64_t id = 1; id <= 16; ++id) qp.post_write(memory.slice(0, 8), remote, {.id = id});
  EXPECT_EQ(poller.get(), 136U);
  mlx5::DirectQp(qp).post_write({}, remote, {.id = 17});
  EXPECT_EQ(next(cq).check().id(), 17U);
}

TEST_F(Direct, ReceivesMayStayWithLibmlx5) {
  const mlx5::DirectQp qp(pd.create_qp({.send_cq = cq}));
  qp.connect(qp.address());
  qp.post_recv(memory.slice(100, 8), 1);
  qp.post_send(memory.slice(0, 8), {.id = 2});
  EXPECT_EQ(qp.recv_cq().wait(patience).check().id(), 1U);
  EXPECT_EQ(next(cq).check().id(), 2U);
}

TEST_F(Direct, AFailureEndsItsRequestAndFlushesTheRest) {
  const mlx5::DirectQp qp = connected_qp();
  qp.post_write(memory.slice(0, 8), with_wrong_key(remote), {.id = 1, .flags = SendFlags::none});
  qp.post_write(memory.slice(0, 8), remote, {.id = 2, .flags = SendFlags::none});
  const Completion failure = next(cq);
  EXPECT_EQ(std::pair(failure.id(), failure.status()), std::pair(1UL, Status::remote_access_error));
  const Completion flush = next(cq);
  EXPECT_EQ(std::pair(flush.id(), flush.status()), std::pair(2UL, Status::flushed));
}

TEST_F(Direct, AQpThatIsResetOrDestroyedTakesOnlyItsOwnCompletionsWithIt) {
  const mlx5::DirectQp stays = make_qp();
  stays.connect(stays.address());
  for (std::uint64_t round = 0; round < 40; ++round) {  // so that some straddle the end of the CQ's ring
    mlx5::DirectQp goes = make_qp();
    goes.connect(goes.address());
    for (std::uint64_t id = 0; id < 7; ++id) {
      goes.QueuePair::post_write({}, remote.slice(0, 0), {.id = 99});
      stays.QueuePair::post_write({}, remote.slice(0, 0), {.id = id});
    }
    // The card writes in order, so the earlier entries are there once this has landed.
    stays.post_write(std::as_bytes(std::span(&++round, 1)), memory.remote(), unsignaled);
    const Wait wait = Wait(patience).started();
    while (word_at(memory, 0) != round && !wait.expired()) std::this_thread::yield();
    round-- % 2 == 0 ? goes.close() : goes.modify({.state = QpState::reset});
    for (std::uint64_t id = 0; id < 7; ++id) ASSERT_EQ(next(cq).check().id(), id);
    if (!goes) continue;
    goes.connect(goes.address());
    goes.post_write({}, remote.slice(0, 0), {.id = 8});
    ASSERT_EQ(next(cq).check().id(), 8U);
  }
  EXPECT_FALSE(cq.poll_one());
}

TEST_F(Direct, AQpKeepsItsQueuesAlive) {
  const mlx5::DirectQp qp = connected_qp();
  cq.close();
  pd.close();
  context.close();
  qp.post_write({}, remote, {.id = 1});
  EXPECT_EQ(next(mlx5::DirectCq(qp.send_cq())).check().id(), 1U);
}

}  // namespace
}  // namespace verbsmith::test
