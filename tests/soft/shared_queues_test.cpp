// Many QPs on one CQ and one context: destroying one takes away its own entries, and only those.
#include <list>
#include <random>

#include "soft/engine/queue_index.hpp"
#include "support/fixture.hpp"
#include "support/strict.hpp"

namespace verbsmith::test {
namespace {

QueuePair failed_qp(const Side& side, const QpOptions& options) {
  QueuePair qp = side.pd.create_qp(options);
  qp.connect(qp.address());
  qp.modify({.state = QpState::error});
  return qp;
}

TEST(SharedCq, AgreesWithAListWhileQpsComeAndGoAndItStaysNearlyFull) {
  const Breaks on_purpose("late-completions");
  const Side side;
  const CompletionQueue cq = side.context.create_cq(63);
  std::vector<QueuePair> qps(8);
  for (QueuePair& qp : qps) qp = failed_qp(side, {.send_cq = cq, .recv_cq = cq});
  std::list<std::pair<std::uint32_t, std::uint64_t>> expected;
  std::mt19937 random(3);
  for (std::uint64_t step = 0; step < 5000; ++step) {
    QueuePair& qp = qps[random() % qps.size()];
    const unsigned choice = random() % 32;
    if (choice == 0) {
      expected.remove_if([&](const auto& entry) { return entry.first == qp.number(); });
      qp = failed_qp(side, {.send_cq = cq, .recv_cq = cq});
    } else if (choice > 6 && expected.size() < 63) {
      qp.post_recv({}, step);
      expected.emplace_back(qp.number(), step);
    } else if (const auto completion = cq.poll_one()) {
      ASSERT_FALSE(expected.empty());
      ASSERT_EQ(std::pair(completion->qp_num(), completion->id()), expected.front());
      expected.pop_front();
    } else {
      ASSERT_TRUE(expected.empty());
    }
  }
}

TEST(SharedEvents, OfDestroyedQpsVanishAndTheRestKeepTheirOrder) {
  const Side side;
  const SharedReceiveQueue srq = side.pd.create_srq({});
  std::vector<QueuePair> qps(9);
  for (QueuePair& qp : qps) qp = failed_qp(side, {.srq = srq});
  for (const std::size_t index : {8, 0, 4, 1, 5}) qps[index].close();
  for (const std::size_t index : {2, 3, 6, 7}) {
    EXPECT_EQ(side.context.wait_event(patience).native().element.qp, qps[index].native());
  }
  EXPECT_ERROR(side.context.wait_event(moment), ETIMEDOUT);
}

TEST(QueueIndex, LooksAtEachEntryOnceHoweverManyOwnersLeave) {
  constexpr std::uint64_t owners = 1000;
  soft::QueueIndex<std::uint64_t> index;
  std::uint64_t looks = 0;
  const auto owner_at = [&](std::uint64_t position) { return ++looks, position % owners; };
  for (std::uint64_t owner = 0; owner < owners; ++owner) {
    std::vector<std::uint64_t> found;
    index.take(owner, 0, 2 * owners, owner_at, [&](std::uint64_t position) { found.push_back(position); });
    ASSERT_EQ(found, (std::vector{owner, owner + owners}));
  }
  EXPECT_EQ(looks, 2 * owners);
}

}  // namespace
}  // namespace verbsmith::test
