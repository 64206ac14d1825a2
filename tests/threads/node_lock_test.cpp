// The soft device's lock, whose favoured thread uses no atomic operation.
#include "soft/link/node_lock.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <mutex>
#include <thread>

namespace verbsmith::soft {
namespace {

struct FavouringLock : NodeLock {
  FavouringLock() {
    const std::lock_guard guard(*this);
    allow_favours();
  }

  bool win_favour() {
    for (int turn = 0; turn < 1 << 21 && !favours_a_thread(); ++turn) const std::lock_guard guard(*this);
    return favours_a_thread();
  }
};

TEST(NodeLock, FavoursItsOnlyUserUntilAnotherComes) {
  FavouringLock lock;
  EXPECT_FALSE(lock.favours_a_thread());
  if (!lock.win_favour()) GTEST_SKIP() << "the kernel refuses membarrier";
  std::thread([&] { const std::lock_guard guard(lock); }).join();
  EXPECT_FALSE(lock.favours_a_thread());
  EXPECT_TRUE(lock.win_favour());
}

TEST(NodeLock, KeepsOthersOutWhileTheFavouredThreadIsInside) {
  FavouringLock lock;
  if (!lock.win_favour()) GTEST_SKIP() << "the kernel refuses membarrier";
  bool has_left = false;
  lock.lock();
  const std::jthread other([&] {
    const std::lock_guard guard(lock);
    EXPECT_TRUE(has_left);
  });
  while (lock.favours_a_thread()) std::this_thread::yield();
  for (int turn = 0; turn < 100; ++turn) std::this_thread::yield();
  has_left = true;
  lock.unlock();
}

TEST(NodeLock, LosesNoUpdateWhenAFavourEndsAtFullSpeed) {
  for (int round = 0; round < 200; ++round) {
    FavouringLock lock;
    std::uint64_t total = 0;
    std::uint64_t own = 0;
    std::atomic<bool> has_visited = false;
    lock.win_favour();
    std::thread visitor([&] {
      const std::lock_guard guard(lock);
      for (int step = 0; step < 1000; ++step) ++total;
      has_visited = true;
    });
    for (; !has_visited; ++own) {
      const std::lock_guard guard(lock);
      ++total;
    }
    visitor.join();
    ASSERT_EQ(total, own + 1000);
  }
}

}  // namespace
}  // namespace verbsmith::soft
