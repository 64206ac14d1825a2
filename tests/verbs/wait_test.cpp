// Waits: their time limits, cancellation and signals, and waiting for completions.
#include <pthread.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

/// Counts the sleeps of a wait, and lets another thread act once the first is about to begin.
struct Sleeps {
  [[nodiscard]] Wait watch(const Wait& wait) {
    return wait.on_signal(
        [](void* self) {
          ++static_cast<Sleeps*>(self)->count;
          static_cast<Sleeps*>(self)->count.notify_all();
        },
        this);
  }
  template <typename Action>
  [[nodiscard]] std::jthread then(Action action) {
    return std::jthread([this, action] {
      count.wait(0);
      action();
    });
  }

  std::atomic<int> count = 0;
};

TEST(Wait, TakesAnyDuration) {
  EXPECT_EQ(Wait().remaining(), std::nullopt);
  EXPECT_EQ(Wait(std::chrono::hours::max()).remaining(), std::nullopt);
  EXPECT_EQ(Wait(std::chrono::duration<double>(1.5)).remaining(), 1500ms);
  EXPECT_TRUE(Wait(std::chrono::hours::min()).expired());
  EXPECT_TRUE(Wait(Wait::Clock::time_point::min()).expired());
  EXPECT_FALSE(Wait(Wait::Clock::time_point::max()).expired());
  EXPECT_LE(Wait().at_most(1s).remaining().value(), 1s);
  EXPECT_LE(Wait(1s).at_most(1h).remaining().value(), 1s);
}

TEST(Wait, NeverEndsEarlyAndSharesOneDeadlineOnceStarted) {
  const Cancellation never;
  const Wait::Clock::time_point start = Wait::Clock::now();
  const Wait wait = Wait(moment).started();
  EXPECT_ERROR(wait.until_readable({never.fd()}, "the post"), ETIMEDOUT, "waiting for the post");
  EXPECT_GE(Wait::Clock::now() - start, moment);
  EXPECT_TRUE(wait.expired());
}

TEST(Wait, TellsWhichDescriptorIsReadable) {
  const Cancellation quiet;
  const Cancellation signaled;
  signaled.cancel();
  EXPECT_TRUE(signaled.cancelled() && !quiet.cancelled());
  EXPECT_EQ(Wait(0s).until_readable({-1, quiet.fd(), signaled.fd()}, "either"), 2U);
}

TEST(Wait, GoesOnAfterASignalUnlessItsCheckThrows) {
  static std::atomic<int> signals;
  signals = 0;
  const auto previous = std::signal(SIGUSR1, [](int) { ++signals; });
  const Cancellation never;
  {
    const std::jthread interrupter([waiter = pthread_self()](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) pthread_kill(waiter, SIGUSR1);
    });
    EXPECT_ERROR(Wait(moment).until_readable({never.fd()}, "nothing"), ETIMEDOUT);
    signals = 0;
    const Wait interruptible = Wait(patience).on_signal([](void*) {
      if (signals >= 3) throw Error(EINTR, "interrupted");
    });
    EXPECT_ERROR(interruptible.until_readable({never.fd()}, "nothing"), EINTR);
  }
  std::signal(SIGUSR1, previous);
}

TEST(Wait, EveryKindCanBeCancelledFromAnotherThread) {
  const Context context = Context::open();
  const CompletionQueue cq = context.create_cq();
  const auto expect_cancelled = [](auto call) {
    const Cancellation cancellation;
    Sleeps sleeps;
    const std::jthread canceller = sleeps.then([&] { cancellation.cancel(); });
    EXPECT_ERROR(call(sleeps.watch(Wait(patience).cancelled_by(cancellation))), ECANCELED);
  };
  expect_cancelled([&](const Wait& wait) { return cq.wait(wait); });
  expect_cancelled([&](const Wait& wait) { return context.create_cq({.own_channel = false}).wait(wait); });
  expect_cancelled([&](const Wait& wait) { return cq.channel().wait(wait); });
  expect_cancelled([&](const Wait& wait) { return context.wait_event(wait); });
}

TEST(CompletionWait, SleepsOnceWhileNothingHappens) {
  const CompletionQueue cq = Context::open().create_cq();
  Sleeps sleeps;
  EXPECT_ERROR(cq.wait(sleeps.watch(moment)), ETIMEDOUT, "completion");
  EXPECT_EQ(sleeps.count, 1);
  EXPECT_ERROR(cq.wait(0s), ETIMEDOUT);
}

TEST(CompletionWait, WakesWithOrWithoutAChannel) {
  for (const bool own_channel : {true, false}) {
    const Context context = Context::open();
    const CompletionQueue cq = context.create_cq({.own_channel = own_channel});
    EXPECT_EQ(static_cast<bool>(cq.channel()), own_channel);
    const Side side({.qp = {.recv_cq = cq}}, context);
    side.qp.connect(side.qp.address());
    side.qp.post_recv({}, 8);
    Sleeps sleeps;
    const std::jthread sender = sleeps.then([&] { side.qp.post_send({}); });
    EXPECT_EQ(cq.wait(sleeps.watch(patience)).id(), 8U);
  }
}

TEST(CompletionWait, LeavesTheEventsOfASharedChannelToTheirOwner) {
  const Context context = Context::open();
  const CompletionChannel channel = context.create_channel();
  const Side side({.qp = {.send_cq = context.create_cq({.channel = channel}),
                          .recv_cq = context.create_cq({.channel = channel})}},
                  context);
  side.qp.connect(side.qp.address());
  side.qp.send_cq().arm();
  side.qp.post_write({}, side.memory.remote());
  Wait(patience).until_readable({channel.fd()}, "the event");
  EXPECT_ERROR(side.qp.recv_cq().wait(moment), ETIMEDOUT);
  EXPECT_EQ(channel.wait(0s), side.qp.send_cq());
}

TEST(CompletionWait, LeavesAnEventThatTheProgramAskedFor) {
  const Context context = Context::open();
  for (const CompletionChannel& given : {CompletionChannel(), context.create_channel()}) {
    const CompletionQueue cq = context.create_cq({.channel = given});
    const Side side({.qp = {.send_cq = cq}}, context);
    side.qp.connect(side.qp.address());
    cq.arm();
    side.qp.post_write({}, side.memory.remote());
    side.sent();
    EXPECT_ERROR(cq.wait(moment), ETIMEDOUT);
    EXPECT_EQ(cq.channel().wait(patience), cq);
  }
}

TEST(CompletionWait, RaisesNoEventOnAChannelOfThePrograms) {
  const Context context = Context::open();
  const CompletionChannel channel = context.create_channel();
  const Side side({.qp = {.send_cq = context.create_cq({.channel = channel})}}, context);
  side.qp.connect(side.qp.address());
  EXPECT_ERROR(side.qp.send_cq().wait(moment), ETIMEDOUT);
  side.qp.post_write({}, side.memory.remote());
  EXPECT_ERROR(channel.wait(moment), ETIMEDOUT);
}

TEST(CompletionWait, PrefersACompletionToTheWatchedDescriptor) {
  const Pair pair;
  const Cancellation disconnected;
  const CompletionQueue cq = pair.server.qp.recv_cq();
  pair.server.qp.post_recv({});
  pair.client.qp.post_send({});
  pair.client.sent();
  disconnected.cancel();
  EXPECT_TRUE(cq.wait_or_readable(disconnected.fd(), patience).has_value());
  EXPECT_FALSE(cq.wait_or_readable(disconnected.fd(), patience).has_value());
}

TEST(CompletionWait, ServesSeveralThreadsOnOneCq) {
  const Pair pair;
  std::atomic<std::uint64_t> ids = 0;
  {
    std::array<Sleeps, 4> sleeps;
    std::vector<std::jthread> waiters;
    for (Sleeps& each : sleeps) {
      pair.server.qp.post_recv({}, 1U << waiters.size());
      waiters.emplace_back([&] { ids += pair.server.qp.recv_cq().wait(each.watch(patience)).id(); });
      each.count.wait(0);
    }
    for (std::size_t count = 0; count < sleeps.size(); ++count) pair.client.qp.post_send({});
  }
  EXPECT_EQ(ids, 0b1111U);
}

}  // namespace
}  // namespace verbsmith::test
