// The soft device's lock, which costs the thread that it is biased towards no atomic operation.
#include "soft/runtime/biased_lock.hpp"

#include <gtest/gtest.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <thread>

namespace verbsmith::soft {
namespace {

struct BiasableLock : BiasedLock {
  BiasableLock() {
    const std::lock_guard guard(*this);
    allow_bias();
  }

  bool win_bias() {
    for (int turn = 0; turn < 1 << 21 && !is_biased(); ++turn) const std::lock_guard guard(*this);
    return is_biased();
  }
};

struct Bias : testing::Test {
  void SetUp() override {
    if (::syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) != 0)
      GTEST_SKIP() << "the kernel refuses membarrier";
  }
};

TEST_F(Bias, IsBiasedTowardsItsOnlyUserUntilAnotherComes) {
  BiasableLock lock;
  EXPECT_FALSE(lock.is_biased());
  ASSERT_TRUE(lock.win_bias());
  std::thread([&] { const std::lock_guard guard(lock); }).join();
  EXPECT_FALSE(lock.is_biased());
  EXPECT_TRUE(lock.win_bias());
}

TEST_F(Bias, KeepsOthersOutWhileTheBiasedThreadIsInside) {
  BiasableLock lock;
  ASSERT_TRUE(lock.win_bias());
  bool has_left = false;
  lock.lock();
  const std::jthread other([&] {
    const std::lock_guard guard(lock);
    EXPECT_TRUE(has_left);
  });
  while (lock.is_biased()) std::this_thread::yield();
  for (int turn = 0; turn < 100; ++turn) std::this_thread::yield();
  has_left = true;
  lock.unlock();
}

TEST_F(Bias, LosesNoUpdateWhenABiasIsRevokedAtFullSpeed) {
  for (int round = 0; round < 200; ++round) {
    BiasableLock lock;
    std::uint64_t total = 0;
    std::uint64_t own = 0;
    std::atomic<bool> has_visited = false;
    ASSERT_TRUE(lock.win_bias());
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
