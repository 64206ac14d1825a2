// A delay rule adds delay, and nothing else.
#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

struct Delay : TwoSided {};
VERBSMITH_IN_BOTH_PLACEMENTS(Delay);

TEST_P(Delay, LosesNothingOfMoreThanItCanHold) {
  constexpr std::size_t size = 1 << 20;
  constexpr std::uint64_t writes = 300;
  const Faults faults("delay:ms=20,op=write");
  run(
      {.qp = {.type = QpType::uc, .capacity = {.max_send_wr = writes, .max_recv_wr = writes}}, .size = size},
      [&](LinkedSide& client) {
        client.meet();
        for (std::uint32_t index = 0; index < writes; ++index) {
          client.qp.post_write(client.memory.slice(), client.remote, {.immediate = index});
        }
        for (std::uint32_t index = 0; index < writes; ++index) client.sent();
      },
      [&](LinkedSide& server) {
        for (std::uint32_t index = 0; index < writes; ++index) server.qp.post_recv({});
        server.meet();
        for (std::uint32_t index = 0; index < writes; ++index)
          ASSERT_EQ(server.received().immediate(), index);
      });
}

TEST_P(Delay, ThatOutlastsTheTimeoutStillLetsALongMessageThrough) {
  const Faults faults("delay:ms=100");
  run(
      {.size = 200 << 20},
      [](LinkedSide& client) {
        client.qp.post_write(client.memory.slice(), client.remote);
        client.sent();
      },
      [](LinkedSide&) {});
}

TEST(DelayRule, MakesTheSenderWaitInsteadOfHoldingEverything) {
  constexpr std::size_t size = 1 << 20;
  constexpr std::uint32_t writes = 300;
  const Peer child(Placement::processes, [&](const Line&) {
    const Pair pair({.qp = {.type = QpType::uc, .capacity = {.max_send_wr = writes}}, .size = size});
    const Faults faults("delay:ms=1000000");
    for (std::uint32_t index = 0; index < writes; ++index) {
      pair.client.qp.post_write(pair.client.memory.slice(), pair.client.remote);
    }
    std::size_t sent = 0;
    while (pair.client.qp.send_cq().poll_one()) ++sent;
    EXPECT_GT(sent, 0U);
    EXPECT_LE(sent, 64U);
  });
}

TEST(DelayRule, KeepsTheOrderWhenItIsLiftedWithMessagesOnTheWay) {
  const Pair pair({.qp = {.type = QpType::uc}});
  for (int count = 0; count < 2; ++count) pair.server.qp.post_recv({});
  {
    const Faults faults("delay:ms=30");
    pair.client.qp.post_send({}, {.immediate = 1});
  }
  pair.client.qp.post_send({}, {.immediate = 2});
  EXPECT_EQ(pair.server.received().immediate(), 1U);
  EXPECT_EQ(pair.server.received().immediate(), 2U);
}

TEST(DelayRule, DoesNotMakeAStoppedPeerCountAsDead) {
  const Peer peer(Placement::processes, [](const Line& line) { LinkedSide(line).meet(); });
  const LinkedSide side(peer.line(), {.connect = {.timeout = 12, .retry_count = 1}});
  peer.signal(SIGSTOP);
  int status = 0;
  ASSERT_GT(waitpid(-1, &status, WUNTRACED), 0);
  const Faults faults("delay:ms=1");
  side.qp.post_write(side.memory.slice(0, 8), side.remote);
  EXPECT_ERROR(side.qp.send_cq().wait(200ms), ETIMEDOUT);
  peer.signal(SIGCONT);
  side.sent();
  side.meet();
}

}  // namespace
}  // namespace verbsmith::test
