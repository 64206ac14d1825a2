// The reference exchanges over extended CQs: client and server in one thread, each with its own context.
#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

constexpr std::size_t message_size = 1000;
constexpr std::size_t inbox = 4096;

struct Player {
  /// Polls step by step as programs do, repeating `next_poll` after it found nothing.
  void expect_completions(int count) const {
    const Wait wait = Wait(patience).started();
    while (!cq.start_poll()) ASSERT_FALSE(wait.expired());
    while (true) {
      EXPECT_EQ(cq.current().status(), Status::success);
      if (cq.current().opcode() == CompletionOpcode::recv) {
        EXPECT_EQ(cq.current().byte_len(), header_size + message_size);
      }
      if (--count == 0) break;
      while (!cq.next_poll()) ASSERT_FALSE(wait.expired());
    }
    cq.end_poll();
  }

  [[nodiscard]] QueuePair create_qp(QpType type) const {
    return pd.create_qp({.type = type,
                         .send_cq = cq,
                         .recv_cq = type == QpType::xrc_send ? CompletionQueue() : CompletionQueue(cq)});
  }

  std::size_t header_size = 0;
  Context context = Context::open();
  ProtectionDomain pd = context.create_pd();
  MemoryRegion memory = pd.allocate(2 * inbox);
  ExtendedCompletionQueue cq = context.create_extended_cq(2000);
};

/// `receive` and `send` take the index of the player and the slice to post.
template <typename Receive, typename Send>
void play(const std::array<Player, 2>& players, unsigned rounds, Receive receive, Send send) {
  for (unsigned round = 0; round < rounds; ++round) {
    for (const unsigned from : {0, 1}) {
      const unsigned seed = 2 * round + from;
      const Player& sender = players[from];
      const Player& receiver = players[1 - from];
      receive(1 - from, receiver.memory.slice(inbox));
      fill(sender.memory.bytes().first(message_size), seed);
      send(from, sender.memory.slice(0, message_size));
      // The server takes its receive first, then the client its send and the answer in one batch.
      ASSERT_NO_FATAL_FAILURE(receiver.expect_completions(from == 0 ? 1 : 2));
      ASSERT_TRUE(holds(receiver.memory.bytes().subspan(inbox + receiver.header_size, message_size), seed));
    }
    ASSERT_NO_FATAL_FAILURE(players[1].expect_completions(1));
  }
  for (const Player& player : players) EXPECT_FALSE(player.cq.start_poll());
}

TEST(ReferenceExchange, OverRc) {
  const std::array<Player, 2> players{};
  const std::array qps = {players[0].create_qp(QpType::rc), players[1].create_qp(QpType::rc)};
  connect(qps[0], qps[1]);
  play(
      players, 100, [&](unsigned who, Slice slice) { qps[who].post_recv(slice); },
      [&](unsigned who, Slice slice) { qps[who].post_send(slice); });
}

TEST(ReferenceExchange, OverUd) {
  const std::array<Player, 2> players = {Player{grh_size}, Player{grh_size}};
  const std::array qps = {players[0].create_qp(QpType::ud), players[1].create_qp(QpType::ud)};
  const std::array routes = {players[0].pd.create_address_handle(qps[1].address()),
                             players[1].pd.create_address_handle(qps[0].address())};
  for (const QueuePair& qp : qps) qp.activate();
  play(
      players, 100, [&](unsigned who, Slice slice) { qps[who].post_recv(slice); },
      [&](unsigned who, Slice slice) {
        qps[who].post_send_to(slice, routes[who].to(qps[1 - who].number()));
      });
}

TEST(ReferenceExchange, OverXrc) {
  const std::array<Player, 2> players{};
  REQUIRE_FEATURE(has(players[0].context.features(), DeviceFeatures::xrc));
  std::array<XrcDomain, 2> domains;
  std::array<SharedReceiveQueue, 2> srqs;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  for (const unsigned who : {0, 1}) {
    domains[who] = players[who].context.open_xrc_domain(fileno(file.get()));
    srqs[who] = players[who].pd.create_srq({.xrc_domain = domains[who], .cq = players[who].cq});
  }
  struct QpPair {
    QueuePair sender;
    QueuePair receiver;
  };
  std::array<std::array<QpPair, 2>, 2> pairs;
  for (auto& pair : pairs) {
    for (const unsigned who : {0, 1})
      pair[who] = {players[who].create_qp(QpType::xrc_send), domains[who].create_qp()};
    for (const unsigned who : {0, 1}) connect(pair[who].sender, pair[1 - who].receiver);
  }
  for (const auto& pair : pairs) {
    play(
        players, 1000, [&](unsigned who, Slice slice) { srqs[who].post_recv(slice); },
        [&](unsigned who, Slice slice) {
          pair[who].sender.post_send(slice, {.remote_srq = srqs[1 - who].number()});
        });
  }
}

}  // namespace
}  // namespace verbsmith::test
