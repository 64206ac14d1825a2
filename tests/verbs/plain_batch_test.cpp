// Batches on a QP that was created without operations. batch_test.cpp takes it through every operation.
#include <thread>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

class PlainBatch : public testing::Test, protected Pair {};

TEST_F(PlainBatch, CopiesInlineDataAndListsAsTheyAreAdded) {
  fill(client.bytes(0, 16), 2);
  auto batch = client.qp.batch();
  for (std::uint64_t value = 1; value <= 40; ++value)
    batch.write(std::array{value}, client.remote.slice(8 * value));
  batch.write({client.memory.slice(0, 8), client.memory.slice(8, 8)}, client.remote.slice(1024));
  batch.write("", client.remote).signaled(9);
  batch.submit();
  EXPECT_ERROR(batch.send("again"), EINVAL, "submitted already");
  EXPECT_EQ(client.sent().id(), 9U);
  for (std::uint64_t value = 0; value <= 40; ++value) EXPECT_EQ(word_at(server.memory, 8 * value), value);
  EXPECT_TRUE(holds(server.bytes(1024, 16), 2));
}

TEST_F(PlainBatch, ThatIsDroppedPostsNothingAndLeavesOthersAlone) {
  auto outer = server.qp.batch();
  outer.write(std::array{std::uint64_t{5}}, server.remote).signaled(1);
  client.qp.batch().write("dropped", client.remote).signaled(2);
  auto inner = client.qp.batch();
  inner.write({}, client.remote).signaled(3);
  inner.submit();
  outer.submit();
  EXPECT_EQ(client.sent().id(), 3U);
  EXPECT_EQ(server.sent().id(), 1U);
  EXPECT_TRUE(untouched(server.memory.bytes()));
  EXPECT_EQ(word_at(client.memory, 0), 5U);
}

TEST_F(PlainBatch, NamesWhatItCannotHold) {
  EXPECT_ERROR(client.qp.batch().flush(client.remote), EOPNOTSUPP, "flush");
  EXPECT_ERROR(client.qp.batch().atomic_write(1, client.remote), EOPNOTSUPP, "atomic_write");
  const Pair unreliable({.qp = {.type = QpType::uc}});
  auto batch = unreliable.client.qp.batch();
  batch.read(unreliable.client.memory, unreliable.client.remote);
  EXPECT_ERROR(batch.submit(), EINVAL, "UC", "read");
}

TEST_F(PlainBatch, ThatFindsTheQueueFullSaysWhere) {
  for (std::uint32_t left = client.qp.capacity().max_send_wr; left > 1; --left) client.qp.post_send({});
  auto batch = client.qp.batch();
  batch.send({});
  batch.send({});
  try {
    batch.submit();
    FAIL() << "both were posted";
  } catch (const PostError& error) {
    EXPECT_EQ(error.code().value(), ENOMEM);
    EXPECT_EQ(error.position(), 1U);
  }
}

TEST_F(PlainBatch, CarriesDatagrams) {
  const Side side({.qp = {.type = QpType::ud, .capacity = {.max_inline_data = 16}}});
  side.qp.activate();
  const AddressHandle route = side.pd.create_address_handle(side.qp.address());
  for (int count = 0; count < 2; ++count) side.qp.post_recv(side.memory);
  auto lost = side.qp.batch();
  lost.send("nowhere");
  EXPECT_ERROR(lost.try_submit(), EINVAL, "no destination");
  auto batch = side.qp.batch();
  batch.send("hello").to(route.to(side.qp.number())).signaled();
  batch.submit();
  EXPECT_TRUE(side.qp.try_post_send_to("hi", route.to(side.qp.number())));
  for (const std::size_t length : {5, 2}) {
    side.sent();
    EXPECT_EQ(side.received().byte_len(), grh_size + length);
  }
}

TEST_F(PlainBatch, OfSeveralThreadsOnOneQpStayApart) {
  const auto write_words = [&](std::uint64_t first) {
    for (std::uint64_t value = first; value < first + 30; value += 2) {
      auto batch = client.qp.batch();
      batch.write(std::array{value}, client.remote.slice(8 * value)).signaled();
      std::this_thread::yield();
      batch.write(std::array{value + 1}, client.remote.slice(8 * value + 8)).signaled();
      batch.submit();
    }
  };
  {
    const std::jthread other(write_words, 30);
    write_words(0);
  }
  for (int count = 0; count < 60; ++count) client.sent();
  for (std::uint64_t value = 0; value < 60; ++value) EXPECT_EQ(word_at(server.memory, 8 * value), value);
}

}  // namespace
}  // namespace verbsmith::test
