// The posts that report a full queue without an exception.
#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

SideOptions shallow_side(Operations operations = Operations::none) {
  return {.qp = {.capacity = {.max_send_wr = 8, .max_recv_wr = 8, .max_inline_data = 16},
                 .operations = operations}};
}

/// How often `post` succeeds before it finds the queue full.
template <typename Post>
std::uint32_t posts_until_full(Post post) {
  std::uint32_t count = 0;
  while (count < 1000 && post()) ++count;
  return count;
}

/// rxe frees a slot when its request is done, polled or not. Sends that find no receive stay on any device.
std::uint32_t fill_with_sends(const Side& side) {
  return posts_until_full([&] { return side.qp.try_post_send(side.memory.slice(0, 8)); });
}

TEST(FullQueue, EachKindOfRequestReportsItAndGoesOnceThereIsRoom) {
  const Pair pair(shallow_side());
  const Side& side = pair.client;
  const std::uint32_t depth = fill_with_sends(side);
  EXPECT_EQ(depth, side.qp.capacity().max_send_wr);
  fill(side.bytes(64, 8), 3);
  const auto post_each = [&] {
    return std::vector<bool>{
        side.qp.try_post_write(side.memory.slice(64, 8), side.remote.slice(64)),
        side.qp.try_post_write("text", side.remote.slice(72)),
        side.qp.try_post_read(side.memory.slice(128, 8), side.remote.slice(64)),
        side.qp.try_post_fetch_add(side.memory.slice(136, 8), side.remote.slice(256), 5),
        side.qp.try_post_compare_swap(side.memory.slice(144, 8), side.remote.slice(264), 0, 7)};
  };
  EXPECT_EQ(post_each(), std::vector<bool>(5, false));
  EXPECT_ERROR(side.qp.post_send({}), ENOMEM, "send queue is full");

  for (std::uint32_t count = 0; count < depth; ++count) {
    ASSERT_TRUE(pair.server.qp.try_post_recv(pair.server.memory.slice(0, 8)));
    pair.server.received();
    side.sent();
  }
  EXPECT_TRUE(untouched(pair.server.memory.bytes()));
  EXPECT_EQ(post_each(), std::vector<bool>(5, true));
  for (int count = 0; count < 5; ++count) side.sent();
  EXPECT_TRUE(holds(side.bytes(128, 8), 3));
  EXPECT_EQ(word_at(pair.server.memory, 256), 5U);
  EXPECT_EQ(word_at(pair.server.memory, 264), 7U);
}

TEST(FullQueue, OfReceives) {
  const Pair pair(shallow_side());
  const Side& side = pair.client;
  EXPECT_EQ(posts_until_full([&] { return side.qp.try_post_recv(side.memory); }),
            side.qp.capacity().max_recv_wr);

  // What is granted: on mlx5 a query also counts the entries that libmlx5 keeps for itself.
  ibv_srq_init_attr granted{.attr = {.max_wr = 7, .max_sge = 1}};
  const SharedReceiveQueue srq = side.pd.create_srq(granted);
  std::vector<ibv_recv_wr> chain(granted.attr.max_wr + 2);
  for (std::size_t index = 1; index < chain.size(); ++index) chain[index - 1].next = &chain[index];
  const Posted two = srq.try_post(chain[chain.size() - 2]);
  EXPECT_TRUE(two);
  EXPECT_EQ(two.count, 2U);
  const Posted rest = srq.try_post(chain.front());
  EXPECT_FALSE(rest);
  EXPECT_EQ(rest.count, granted.attr.max_wr - 2);
  EXPECT_FALSE(srq.try_post_recv(side.memory));
}

TEST(FullQueue, OfAWorkQueue) {
  const Side side;
  const WorkQueueOptions options{.cq = side.context.create_cq(), .max_wr = 8};
  REQUIRE_SUPPORT(side.pd.create_work_queue(options));
  const WorkQueue queue = side.pd.create_work_queue(options);
  queue.move_to(WorkQueueState::ready);
  EXPECT_EQ(posts_until_full([&] { return queue.try_post_recv(side.memory); }), 8U);
}

// libmlx5 gives ENOMEM for these too, and a caller that waited for room would wait for ever.
TEST(FullQueue, IsNotWhatARequestThatCanNeverFitIsTold) {
  const Pair pair(shallow_side());
  const Side& side = pair.client;
  for (const QueuePair& qp : {side.qp, QueuePair::borrow(side.qp.native())}) {
    const std::vector slices(qp.capacity().max_send_sge + 1, side.memory.slice(0, 1));
    EXPECT_ERROR(qp.try_post_send(slices), any_errno, "max_send_sge");
    EXPECT_ERROR(qp.try_post_send(std::string(4096, 'x')), any_errno, "max_inline_data");
  }
  EXPECT_ERROR(side.qp.try_post_write(side.memory, side.remote.slice(8)), ERANGE);
  EXPECT_ERROR(QueuePair().try_post_send({}), EBADF);
  EXPECT_ERROR(SharedReceiveQueue().try_post_recv({}), EBADF);
  if (on_rxe()) return;  // which takes these posts
  EXPECT_ERROR(side.pd.create_qp({}).try_post_send({}), EINVAL, "RESET");
  const QueuePair shared = side.pd.create_qp({.srq = side.pd.create_srq({})});
  shared.connect(shared.address());
  EXPECT_ERROR(shared.try_post_recv({}), any_errno, "SRQ");
}

class FullBatch : public testing::TestWithParam<Operations> {
 protected:
  Posted try_sends(std::uint32_t count) const {
    auto batch = client.qp.batch();
    for (std::uint32_t index = 0; index < count; ++index)
      batch.send(client.memory.slice(0, 8)).signaled(index + 1);
    return batch.try_submit();
  }

  const Pair pair{shallow_side(GetParam())};
  const Side& client = pair.client;
  const std::uint32_t depth = client.qp.capacity().max_send_wr;
};
INSTANTIATE_TEST_SUITE_P(, FullBatch, testing::Values(Operations::none, Operations::send));

TEST_P(FullBatch, SaysHowManyWerePosted) {
  const Posted first = try_sends(depth - 2);
  EXPECT_TRUE(first);
  EXPECT_EQ(first.count, depth - 2);
  const Posted second = try_sends(3);
  EXPECT_FALSE(second);
  EXPECT_EQ(second.count, GetParam() == Operations::none ? 2U : 0U);
  EXPECT_TRUE(try_sends(2 - second.count));
  EXPECT_EQ(try_sends(1).count, 0U);

  for (std::uint32_t index = 0; index < depth; ++index) {
    pair.server.qp.post_recv(pair.server.memory);
    EXPECT_EQ(pair.server.received().byte_len(), 8U);
    EXPECT_EQ(client.sent().id(), index % (depth - 2) + 1);
  }
  EXPECT_TRUE(try_sends(depth));
}

TEST_P(FullBatch, ThatCanNeverFitThrowsAndPostsNothing) {
  EXPECT_ERROR(try_sends(depth + 1), ENOMEM, "max_send_wr");
  const auto try_after_a_send = [&](const auto& data) {
    auto batch = client.qp.batch();
    batch.send(client.memory.slice(0, 8));
    batch.send(data);
    return batch.try_submit();
  };
  const std::vector slices(client.qp.capacity().max_send_sge + 1, client.memory.slice(0, 1));
  EXPECT_ERROR(try_after_a_send(slices), any_errno, "max_send_sge");
  EXPECT_ERROR(try_after_a_send(std::string(4096, 'x')), any_errno, "max_inline_data");
  EXPECT_TRUE(try_sends(depth));
}

}  // namespace
}  // namespace verbsmith::test
