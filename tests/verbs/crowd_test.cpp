// What a crowd of threads that wait on one CQ costs, and what ends the wait of one that is not the first.
#include <pthread.h>

#include <atomic>
#include <csignal>
#include <deque>
#include <filesystem>
#include <future>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

class Crowd : public testing::Test {
 protected:
  struct Member {
    std::atomic<int> checks = 0;
    pthread_t thread{};
    std::future<std::optional<Completion>> result;
  };

  Crowd() { side.qp.connect(side.qp.address()); }

  /// Returns once the new thread has its place in the line.
  Member& join(const Wait& wait, int descriptor = -1) {
    Member& member = members.emplace_back();
    member.result = std::async(std::launch::async, [=, this, &member] {
      const auto count = [](void* checks) {
        ++*static_cast<std::atomic<int>*>(checks);
        static_cast<std::atomic<int>*>(checks)->notify_all();
      };
      member.thread = pthread_self();
      return cq.wait_or_readable(descriptor, wait.on_signal(count, &member.checks));
    });
    member.checks.wait(0);
    return member;
  }

  void serve_all() {
    for (Member& member : members) {
      if (!member.result.valid()) continue;
      side.qp.post_write({}, side.memory.remote());
      EXPECT_TRUE(member.result.get());
    }
  }

  Side side;
  CompletionQueue cq = side.qp.send_cq();
  Cancellation cancellation;
  std::deque<Member> members;
};

TEST_F(Crowd, NeedsNoDescriptorEach) {
  const std::ptrdiff_t before = open_descriptors();
  for (int count = 0; count < 30; ++count) join(patience);
  EXPECT_EQ(open_descriptors(), before);
  for (int count = 0; count < 30; ++count) join(Wait(patience).cancelled_by(cancellation));
  EXPECT_EQ(open_descriptors(), before + 2);
  serve_all();
  EXPECT_EQ(open_descriptors(), before);
}

TEST_F(Crowd, OneCancellationEndsAllThatShareIt) {
  join(patience);
  for (int count = 0; count < 5; ++count) join(Wait(patience).cancelled_by(cancellation));
  cancellation.cancel();
  for (int index = 1; index <= 5; ++index) EXPECT_ERROR(members[index].result.get(), ECANCELED);
  serve_all();
}

TEST_F(Crowd, EachFollowerSeesItsOwnDescriptor) {
  const std::array<Cancellation, 4> sources;
  join(patience);
  for (const Cancellation& source : sources) join(patience, source.fd());
  for (const int index : {2, 0, 3, 1}) {
    sources.at(index).cancel();
    ASSERT_EQ(members[index + 1].result.wait_for(patience / 2), std::future_status::ready);
    EXPECT_FALSE(members[index + 1].result.get());
  }
  serve_all();
}

TEST_F(Crowd, AFollowerChecksForSignals) {
  const auto previous = std::signal(SIGUSR1, [](int) {});
  join(patience);
  Member& follower = join(patience);
  while (follower.checks == 1 && follower.result.wait_for(1ms) != std::future_status::ready) {
    pthread_kill(follower.thread, SIGUSR1);
  }
  EXPECT_GT(follower.checks, 1);
  serve_all();
  std::signal(SIGUSR1, previous);
}

}  // namespace
}  // namespace verbsmith::test
