// Plain and extended completion queues.
#include <numeric>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

using Ids = std::vector<std::uint64_t>;

/// A QP that talks to itself, and whose receives end in the CQ under test.
template <typename Queue>
struct Loop : Side {
  explicit Loop(const Queue& queue) : Side({.qp = {.recv_cq = queue}}, queue.context()), cq(queue) {
    qp.connect(qp.address());
  }

  /// Returns once the CQ has these entries: a receive is complete before its send is acknowledged.
  void deliver(const Ids& ids) const {
    for (const std::uint64_t id : ids) {
      qp.post_recv(memory.slice(1024), id);
      qp.post_send(memory.slice(0, id), {.immediate = id});
      sent();
    }
  }

  [[nodiscard]] Ids drain() const {
    Ids ids;
    for (const auto completion : cq.poll()) {
      ids.push_back(completion.id());
      if (ids.size() > 100) break;
    }
    return ids;
  }

  Queue cq;
};

TEST(Cq, IsPolledInAnyOfThreeWays) {
  const Loop loop(Context::open().create_cq());
  EXPECT_FALSE(loop.cq.poll_one());
  loop.deliver({1, 2, 3, 4, 5});
  EXPECT_EQ(loop.cq.poll_one()->id(), 1U);
  std::array<Completion, 2> buffer;
  EXPECT_EQ(loop.cq.poll(buffer).back().id(), 3U);
  EXPECT_EQ(loop.drain(), (Ids{4, 5}));
  EXPECT_TRUE(loop.cq.poll(buffer).empty());
}

TEST(Cq, KeepsItsEntriesWhenResized) {
  const Loop loop(Context::open().create_cq(8));
  loop.deliver({1, 2, 3, 4, 5});
  EXPECT_ERROR(loop.cq.resize(2), EINVAL, "resize");
  loop.cq.resize(500);
  EXPECT_GE(loop.cq.capacity(), 500);
  loop.deliver({6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16});
  Ids expected(16);
  std::iota(expected.begin(), expected.end(), 1);
  EXPECT_EQ(loop.drain(), expected);
}

TEST(Cq, ReportsAnOverrun) {
  const Context context = Context::open();
  const CompletionQueue cq = context.create_cq(2);
  const Side side({.qp = {.send_cq = cq}}, context);
  side.qp.connect(side.qp.address());
  // The ring of mlx5 has one entry more than it reports.
  for (int count = 0; count < cq.capacity() + 2; ++count) side.qp.post_write({}, side.memory.remote());
  EXPECT_TRUE(wait_for_event(context, EventType::cq_error).concerns(cq));
}

TEST(Cq, RaisesOneEventForEachArming) {
  const Loop loop(Context::open().create_cq());
  const CompletionChannel channel = loop.cq.channel();
  loop.deliver({1});
  EXPECT_FALSE(channel.poll());
  EXPECT_EQ(loop.drain(), Ids{1});
  loop.cq.arm();
  loop.deliver({2, 3});
  EXPECT_EQ(channel.wait(patience), loop.cq);
  EXPECT_FALSE(channel.poll());
}

TEST(Cq, ModerationStillDeliversTheEvent) {
  const Loop loop(Context::open().create_cq());
  EXPECT_ERROR(loop.cq.moderate(4, 1s), EINVAL, "65535");
  REQUIRE_SUPPORT(loop.cq.moderate(4, 100us));
  loop.cq.arm();
  loop.deliver({1});
  EXPECT_EQ(loop.cq.channel().wait(patience), loop.cq);
}

class ExtendedCq : public testing::Test, protected Loop<ExtendedCompletionQueue> {
 protected:
  ExtendedCq() : Loop(Context::open().create_extended_cq(16)) {}
};

TEST_F(ExtendedCq, ReadsTheStandardFields) {
  deliver({40});
  int count = 0;
  for (const CompletionView completion : cq.poll()) {
    ++count;
    EXPECT_EQ(completion.check().id(), 40U);
    EXPECT_EQ(completion.opcode(), CompletionOpcode::recv);
    EXPECT_EQ(completion.byte_len(), 40U);
    EXPECT_EQ(completion.immediate(), 40U);
    EXPECT_EQ(completion.invalidated_rkey(), std::nullopt);
    EXPECT_EQ(completion.qp_num(), qp.number());
    EXPECT_EQ(completion.vendor_error() + completion.sl() + completion.dlid_path_bits(), 0U);
    const Completion copy = completion.copy();
    EXPECT_EQ(std::tuple(copy.id(), copy.byte_len(), copy.immediate(), copy.slid()),
              std::tuple(40U, 40U, 40U, completion.slid()));
  }
  EXPECT_EQ(count, 1);
}

// On rxe before rdma-core 55, running off the end and then ending the poll invents a queue's worth of
// entries.
TEST_F(ExtendedCq, RunningOffTheEndInventsNothing) {
  for (std::uint64_t round = 1; round <= 20; ++round) {
    deliver({round, round + 100});
    ASSERT_EQ(drain(), (Ids{round, round + 100}));
    ASSERT_EQ(drain(), Ids{});

    deliver({round});
    ASSERT_TRUE(cq.start_poll());
    ASSERT_FALSE(cq.next_poll());
    cq.end_poll();
    ASSERT_FALSE(cq.start_poll());
  }
}

TEST_F(ExtendedCq, TheRangeEndsItsPollHoweverTheLoopIsLeft) {
  deliver({1, 2, 3, 4});
  static_cast<void>(cq.poll());
  for (const CompletionView completion : cq.poll()) {
    EXPECT_EQ(completion.id(), 1U);
    break;
  }
  const auto throwing = [&] {
    for (const CompletionView completion : cq.poll()) throw Error(EDOM, std::to_string(completion.id()));
  };
  EXPECT_ERROR(throwing(), EDOM, "2");
  EXPECT_EQ(drain(), (Ids{3, 4}));
}

TEST_F(ExtendedCq, TheLoopMayPost) {
  deliver({1});
  for (const CompletionView completion : cq.poll()) qp.post_recv({}, completion.id() + 1);
  qp.post_send({});
  EXPECT_EQ(cq.wait(patience).check().id(), 2U);
}

TEST_F(ExtendedCq, AFailedEntryThrowsWhenChecked) {
  qp.post_recv({}, 5);
  cq.arm();
  qp.modify({.state = QpState::error});
  ASSERT_EQ(cq.channel().wait(patience), cq);
  ASSERT_TRUE(cq.start_poll());
  EXPECT_ERROR(cq.current().check(), IBV_WC_WR_FLUSH_ERR, "request 5", "flushed");
}

TEST_F(ExtendedCq, StepsOutOfOrderAreHarmlessOrThrow) {
  cq.end_poll();
  EXPECT_ERROR(cq.current(), EINVAL, "no current completion");
  EXPECT_ERROR(cq.next_poll(), EINVAL, "start_poll");
  deliver({1});
  ASSERT_TRUE(cq.start_poll());
  EXPECT_ERROR(cq.start_poll(), EINVAL, "end_poll");
  EXPECT_ERROR(cq.wait(0s), EINVAL, "end_poll");
  EXPECT_EQ(cq.current().id(), 1U);
  EXPECT_FALSE(cq.next_poll());
  EXPECT_FALSE(cq.next_poll());
  EXPECT_ERROR(cq.current(), EINVAL);
  deliver({2});
  ASSERT_TRUE(cq.next_poll());
  EXPECT_EQ(cq.current().id(), 2U);
  cq.end_poll();
  cq.end_poll();
  EXPECT_ERROR(cq.current(), EINVAL);
  EXPECT_EQ(drain(), Ids{});
}

// mlx5 and rxe leave null the readers of fields that were not asked for.
TEST(ExtendedCqFields, AMissingReaderThrowsInsteadOfCrashing) {
  const Loop loop(Context::open().create_extended_cq({.fields = CompletionFields::byte_len}));
  loop.cq.native_ex()->read_completion_ts = nullptr;
  loop.cq.native_ex()->read_qp_num = nullptr;
  loop.deliver({7});
  ASSERT_TRUE(loop.cq.start_poll());
  EXPECT_ERROR(loop.cq.current().timestamp(), EINVAL, "timestamp");
  EXPECT_EQ(loop.cq.current().copy().byte_len(), 7U);
}

TEST(ExtendedCqFields, TimestampsLieBetweenReadingsOfTheClock) {
  const Context context = Context::open();
  REQUIRE_FEATURE(context.query_device_ex().completion_timestamp_mask != 0);
  const Loop loop(context.create_extended_cq({.fields = CompletionFields::timestamp}));
  const auto ticks = [&] {
    const timespec clock = context.query_clock().raw_clock;
    return clock.tv_sec * 1'000'000'000ULL + clock.tv_nsec;
  };
  std::vector<std::uint64_t> times = {ticks()};
  loop.deliver({1, 2});
  for (const CompletionView completion : loop.cq.poll()) times.push_back(completion.timestamp());
  times.push_back(ticks());
  EXPECT_EQ(times.size(), 4U);
  EXPECT_TRUE(std::ranges::is_sorted(times));
}

TEST(ExtendedCqFields, TheWallclockIsTheTimeOfDay) {
  ExtendedCompletionQueue cq;
  REQUIRE_SUPPORT(cq = Context::open().create_extended_cq({.fields = CompletionFields::wallclock}));
  const Loop loop(cq);
  loop.deliver({1});
  ASSERT_TRUE(cq.start_poll());
  EXPECT_LT(abs(std::chrono::system_clock::now().time_since_epoch() - cq.current().wallclock()), patience);
}

}  // namespace
}  // namespace verbsmith::test
