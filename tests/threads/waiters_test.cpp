// Many threads that wait on one CQ.
#include <atomic>
#include <deque>
#include <future>
#include <set>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

constexpr int crowd = 8;

/// A thread that waits for one completion. A wait checks for signals before each sleep, which counts them.
class Waiter {
 public:
  explicit Waiter(const CompletionQueue& cq)
      : result_(std::async(std::launch::async, [this, cq] {
          const auto count = [](void* self) {
            ++static_cast<Waiter*>(self)->sleeps;
            static_cast<Waiter*>(self)->sleeps.notify_all();
          };
          return cq.wait(Wait(patience).cancelled_by(cancellation).on_signal(count, this)).check().id();
        })) {
    sleeps.wait(0);
  }
  ~Waiter() { cancellation.cancel(); }

  std::uint64_t id() { return result_.get(); }

  Cancellation cancellation;
  std::atomic<int> sleeps = 0;

 private:
  std::future<std::uint64_t> result_;
};

/// With a channel of the CQ's own, or without.
class Waiters : public testing::TestWithParam<bool> {
 protected:
  Waiters() {
    side.qp.connect(side.qp.address());
    for (int count = 0; count < crowd; ++count) waiters.emplace_back(cq);
  }

  void complete(std::uint64_t id) const { side.qp.post_write({}, side.memory.remote(), {.id = id}); }

  CompletionQueue cq = Context::open().create_cq({.own_channel = GetParam()});
  Side side{{.qp = {.send_cq = cq}}, cq.context()};
  std::deque<Waiter> waiters;
};

INSTANTIATE_TEST_SUITE_P(, Waiters, testing::Bool());

TEST_P(Waiters, SleepWhileTheCqIsIdle) {
  EXPECT_ERROR(cq.wait(moment), ETIMEDOUT);
  for (int index = GetParam() ? 0 : 1; index < crowd; ++index) EXPECT_EQ(waiters[index].sleeps, 1) << index;
}

TEST_P(Waiters, EachGetOneOfABurst) {
  for (int id = 0; id < crowd; ++id) complete(id);
  std::set<std::uint64_t> ids;
  for (Waiter& waiter : waiters) ids.insert(waiter.id());
  EXPECT_EQ(std::ssize(ids), crowd);
}

TEST_P(Waiters, TakeOverFromThoseThatLeave) {
  for (const int index : {1, 0, 2}) {
    waiters[index].cancellation.cancel();
    EXPECT_ERROR(waiters[index].id(), ECANCELED);
  }
  complete(9);
  EXPECT_EQ(waiters[3].id(), 9U);
  EXPECT_EQ(waiters.back().sleeps, 1);
}

}  // namespace
}  // namespace verbsmith::test
