// Threads that post, poll, wait and close at once. Run under ThreadSanitizer too.
#include <atomic>
#include <thread>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

constexpr unsigned thread_count = 4;

/// Runs `body(index)` on each of the threads, and waits for them.
template <typename Body>
void in_parallel(Body body) {
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (unsigned index = 0; index < thread_count; ++index) {
    threads.emplace_back([&body, index] { EXPECT_NO_THROW(body(index)); });
  }
}

TEST(Threads, ShareOneQpAndOneCq) {
  constexpr unsigned rounds = 300;
  const Pair pair;
  std::vector<std::atomic<int>> completed(thread_count * rounds);
  in_parallel([&](unsigned index) {
    for (unsigned round = 0; round < rounds; ++round) {
      const std::uint64_t id = index * rounds + round;
      pair.client.qp.post_fetch_add(pair.client.memory.slice(8 * index, 8), pair.client.remote, 1,
                                    {.id = id});
      ++completed.at(pair.client.sent().id());
    }
  });
  EXPECT_EQ(word_at(pair.server.memory, 0), completed.size());
  EXPECT_TRUE(std::ranges::all_of(completed, [](const auto& count) { return count == 1; }));
}

TEST(Threads, ShareBatchesAndTheRangesOfAnExtendedCq) {
  constexpr unsigned rounds = 200;
  const Context context = Context::open();
  const ExtendedCompletionQueue cq = context.create_extended_cq();
  const Side side({.qp = {.send_cq = cq, .operations = Operations::fetch_add}}, context);
  side.qp.connect(side.qp.address());
  std::array<std::atomic<unsigned>, thread_count> completed{};
  const Wait wait = Wait(3 * patience).started();
  in_parallel([&](unsigned index) {
    for (unsigned round = 0; round < rounds && !wait.expired(); ++round) {
      auto batch = side.qp.batch();
      batch.fetch_add(side.memory.slice(8 + 8 * index, 8), side.memory.remote(), 1).signaled(index);
      batch.submit();
      for (; completed[index] == round && !wait.expired(); std::this_thread::yield()) {
        for (const CompletionView completion : cq.poll()) ++completed.at(completion.check().id());
      }
    }
  });
  for (const auto& count : completed) EXPECT_EQ(count, rounds);
  EXPECT_EQ(word_at(side.memory, 0), thread_count * rounds);
}

TEST(Threads, CreateUseAndCloseResourcesOfOneContext) {
  const Context context = Context::open();
  in_parallel([&](unsigned index) {
    for (unsigned round = 0; round < 15; ++round) {
      Side client({}, context);
      Side server({}, context);
      connect(client, server);
      fill(client.bytes(0, 5000), index + round);
      server.qp.post_recv(server.memory.slice());
      client.qp.post_send(client.memory.slice(0, 5000));
      server.received();
      EXPECT_TRUE(holds(server.bytes(0, 5000), index + round));
      client.qp.post_send({});  // still waiting for a receive when everything is destroyed
    }
  });
}

TEST(Threads, CloseTheirOwnCopiesOfOneHandle) {
  for (int round = 0; round < 20; ++round) {
    auto owner = std::make_shared<int>();
    const std::weak_ptr watched = owner;
    std::vector copies(thread_count,
                       Context::open().create_pd().allocate(64, Access::none, {.keep_alive = {owner}}));
    owner.reset();
    in_parallel([&](unsigned index) { copies[index].close(); });
    EXPECT_TRUE(watched.expired());
  }
}

TEST(Threads, TakeEventsWhileTheirCqsAreDestroyed) {
  const Context context = Context::open();
  const CompletionChannel channel = context.create_channel();
  const Cancellation done;
  std::atomic<int> events = 0;
  std::jthread listener([&] {
    const auto listen = [&] {
      while (channel.wait(Wait().cancelled_by(done)).capacity() > 0) ++events;
    };
    EXPECT_ERROR(listen(), ECANCELED);
  });
  const auto raise_event = [&] {
    Side side({.qp = {.send_cq = context.create_cq({.channel = channel})}}, context);
    side.qp.connect(side.qp.address());
    side.qp.send_cq().arm();
    side.qp.post_write({}, side.memory.remote());
    return side;
  };
  in_parallel([&](unsigned) {
    for (int round = 0; round < 15; ++round) raise_event().sent();
  });

  const int before = events;
  const Side survivor = raise_event();
  survivor.sent();
  for (const Wait wait = Wait(patience).started(); events == before && !wait.expired();)
    std::this_thread::yield();
  done.cancel();
  EXPECT_GT(events, before);
}

TEST(Threads, DeregisterARegionThatAPeerIsWriting) {
  for (int round = 0; round < 10; ++round) {
    Pair pair;
    std::atomic<bool> writing = false;
    const std::jthread closer([&] {
      writing.wait(false);
      pair.server.memory.close();
    });
    Status status = Status::success;
    for (const Wait wait = Wait(patience).started(); status == Status::success && !wait.expired();) {
      pair.client.qp.post_write(pair.client.memory.slice(0, 512), pair.client.remote);
      writing = true;
      writing.notify_one();
      status = pair.client.next_send().status();
    }
    EXPECT_EQ(status, Status::remote_access_error);
  }
}

}  // namespace
}  // namespace verbsmith::test
