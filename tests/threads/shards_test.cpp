// Threads with their own QPs and CQs, between which the soft device splits its lock.
#include <atomic>
#include <thread>

#include "soft/runtime/runtime.hpp"
#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

bool is_split() {
  soft::Runtime& runtime = soft::Runtime::get();
  EXPECT_TRUE(runtime.lock_unmerged());
  const bool result = runtime.is_split();
  runtime.lock().unlock();
  return result;
}

bool can_split() {
  soft::Runtime& runtime = soft::Runtime::get();
  const std::lock_guard lock(runtime.lock());
  return runtime.lock().allows_bias();
}

Completion spin_for(const CompletionQueue& cq) {
  for (const Wait limit = Wait(patience).started(); !limit.expired();) {
    if (const auto completion = cq.poll_one()) return *completion;
  }
  throw std::runtime_error("no completion came");
}

/// A thread that sends numbered messages over a pair of its own, and runs `errand` between two of them when
/// asked.
class Worker {
 public:
  Worker() : thread_([this](const std::stop_token& stop) { run(stop); }) {}

  void do_once(void (*errand)(const Pair&)) {
    errand_ = errand;
    while (errand_ != nullptr) std::this_thread::yield();
  }

 private:
  void run(const std::stop_token& stop) {
    for (std::uint32_t round = 0; !stop.stop_requested(); ++round) {
      if (const auto errand = errand_.load()) {
        errand(pair_);
        errand_ = nullptr;
      }
      fill(pair_.client.bytes(0, 100), round);
      pair_.server.qp.post_recv(pair_.server.memory.slice(0, 100));
      pair_.client.qp.post_send(pair_.client.memory.slice(0, 100), {.immediate = round});
      EXPECT_EQ(spin_for(pair_.server.qp.recv_cq()).check().immediate(), round);
      EXPECT_TRUE(spin_for(pair_.client.qp.send_cq()).ok());
      EXPECT_TRUE(holds(pair_.server.bytes(0, 100), round));
    }
  }

  const Pair pair_;
  std::atomic<void (*)(const Pair&)> errand_ = nullptr;
  std::jthread thread_;
};

struct Shards : testing::Test {
  void SetUp() override {
    if (driver_name() != "soft") GTEST_SKIP() << "this is about the soft device";
    workers.resize(2);
    if (!can_split()) GTEST_SKIP() << "the kernel refuses membarrier";
  }

  static void await_split() {
    const Wait limit = Wait(patience).started();
    while (!is_split() && !limit.expired()) std::this_thread::yield();
    ASSERT_FALSE(limit.expired()) << "the lock was not split";
  }

  std::deque<Worker> workers;
};

TEST_F(Shards, AreMergedForTheControlPathAndSplitAgain) {
  const ProtectionDomain pd = Context::open().create_pd();
  for (int round = 0; round < 3; ++round) {
    await_split();
    const Pair bystander;
    bystander.server.qp.post_recv(bystander.server.memory.slice());
    bystander.client.qp.post_send(bystander.client.memory.slice(0, 8));
    EXPECT_EQ(bystander.server.received().byte_len(), 8U);
  }
}

TEST_F(Shards, LetASendWaitForItsReceive) {
  await_split();
  workers.front().do_once([](const Pair& pair) {
    pair.server.qp.post_send(pair.server.memory.slice(0, 8));
    EXPECT_FALSE(pair.server.qp.send_cq().poll_one());
    pair.client.qp.post_recv(pair.client.memory.slice(200, 8));
    EXPECT_TRUE(spin_for(pair.server.qp.send_cq()).ok());
    EXPECT_TRUE(spin_for(pair.client.qp.recv_cq()).ok());
  });
}

TEST_F(Shards, LetARequestRunOutOfRetries) {
  const Pair impatient({.connect = {.rnr_retry = 1}});
  await_split();
  impatient.client.qp.post_send(impatient.client.memory.slice(0, 8));
  EXPECT_EQ(spin_for(impatient.client.qp.send_cq()).native().status, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_F(Shards, RaiseEvents) {
  const Pair pair;
  await_split();
  RemoteSlice wrong = pair.client.remote;
  ++wrong.rkey;
  pair.client.qp.post_write(pair.client.memory.slice(0, 8), wrong);
  EXPECT_EQ(spin_for(pair.client.qp.send_cq()).native().status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(pair.server.context.wait_event(patience).type(), EventType::qp_access_error);
}

}  // namespace
}  // namespace verbsmith::test
