// Sides that spin on their CQs take other paths than those that sleep, and may stop spinning at any moment.
#include <random>

#include "soft/runtime/guards.hpp"
#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

constexpr std::size_t large = 3'000'001;

struct Polling : TwoSided {};

/// Long enough for the device to count on further polls.
void poll_in_vain(const Side& side, unsigned polls = 100) {
  for (; polls != 0; --polls) ASSERT_FALSE(side.qp.send_cq().poll_one());
}

Completion spin_for(const CompletionQueue& cq) {
  for (const auto end = std::chrono::steady_clock::now() + patience;
       std::chrono::steady_clock::now() < end;) {
    if (const auto completion = cq.poll_one()) return completion->check();
  }
  throw std::runtime_error("no completion came");
}

TEST_P(Polling, LargeMessagesOfEveryKindArriveWhole) {
  const auto play = [](LinkedSide& side) {
    fill(side.bytes(0, large), 1);
    side.qp.post_recv(side.memory.slice(large, large));
    side.meet();
    poll_in_vain(side);
    side.qp.post_write(side.memory.slice(0, large), side.remote.slice(2 * large, large));
    side.qp.post_read(side.memory.slice(3 * large, large), side.remote.slice(0, large));
    side.qp.post_send(side.memory.slice(0, large));
    for (int request = 0; request < 3; ++request) spin_for(side.qp.send_cq());
    EXPECT_EQ(spin_for(side.qp.recv_cq()).byte_len(), large);
    for (std::size_t area = 1; area < 4; ++area)
      EXPECT_TRUE(holds(side.bytes(area * large, large), 1)) << area;
  };
  run({.size = 4 * large}, play, play);
}

TEST_P(Polling, ALargeSendEndsThoughItsSenderNeverCallsAgain) {
  run(
      {.size = large},
      [](LinkedSide& client) {
        fill(client.bytes(0, large), 2);
        for (int round = 0; round < 2; ++round) {
          client.meet();
          poll_in_vain(client);
          client.qp.post_send(client.memory.slice());
          client.meet();
          client.sent();
        }
      },
      [](LinkedSide& server) {
        for (const bool spins : {true, false}) {
          std::ranges::fill(server.bytes(0, large), std::byte{0});
          server.qp.post_recv(server.memory.slice());
          server.meet();
          spins ? spin_for(server.qp.recv_cq()) : server.received();
          EXPECT_TRUE(holds(server.bytes(0, large), 2));
          server.meet();
        }
      });
}

// A tick would make up for a lost wake-up here, so that is for wire_test.cpp to catch.
TEST_P(Polling, MessagesKeepTheirOrderWhileSidesAlternateBetweenPollingAndSleeping) {
  const auto play = [](LinkedSide& side, bool leads) {
    const CompletionQueue cq = side.qp.recv_cq();
    std::mt19937 random(leads ? 1 : 2);
    side.qp.post_recv(side.memory.slice(8, 8));
    side.meet();
    for (std::uint32_t round = 0; round < 1000; ++round) {
      if (leads) side.qp.post_send(side.memory.slice(0, 8), {.immediate = round});
      std::optional<Completion> completion;
      for (auto polls = 16 + random() % 64; polls != 0 && !completion; --polls) completion = cq.poll_one();
      while (!completion) {
        cq.arm();
        completion = cq.poll_one();
        if (!completion) std::ignore = cq.channel().wait(patience);
      }
      ASSERT_EQ(completion->check().immediate(), round);
      side.qp.post_recv(side.memory.slice(8, 8));
      if (!leads) side.qp.post_send(side.memory.slice(0, 8), {.immediate = round});
      if (round != 0) side.sent();
    }
  };
  run([&](LinkedSide& side) { play(side, true); }, [&](LinkedSide& side) { play(side, false); });
}

VERBSMITH_IN_BOTH_PLACEMENTS(Polling);

TEST(ArmedCq, KeepsPeersRingingThoughAnotherIsPolledForAWhile) {
  const Peer peer(Placement::processes, [](const Line& line) {
    const LinkedSide side(line);
    side.meet();
    side.qp.post_send(side.memory.slice(0, 8));
    side.sent();
    side.meet();
  });
  const auto is_polling = [] { return soft::LockGuard().runtime().policy().is_polling(); };
  const LinkedSide side(peer.line());
  side.qp.post_recv(side.memory.slice());
  side.meet();
  side.received();

  CompletionQueue armed = side.context.create_cq();
  armed.arm();
  poll_in_vain(side, 1000);
  EXPECT_FALSE(is_polling());
  armed.close();
  const Wait limit = Wait(patience).started();
  while (!is_polling() && !limit.expired()) poll_in_vain(side);
  EXPECT_FALSE(limit.expired());
  side.meet();
}

}  // namespace
}  // namespace verbsmith::test
