#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

struct Counted : Side {
  explicit Counted(int type) {
    for (std::uint32_t bit = 0; bit < counters.size(); ++bit) {
      counters[bit] =
          context.create_completion_counter(newer::CompCntrInitAttr{.type = static_cast<unsigned>(type)});
      counters[bit].attach(qp, newer::QpAttachCompCntrAttr{.op_mask = 1U << bit});
    }
  }

  /// Sends, receives, reads, remote reads, writes and remote writes.
  using Counts = std::array<std::uint64_t, 6>;
  [[nodiscard]] Counts counts(std::uint64_t (CompletionCounter::*read)()
                                  const = &CompletionCounter::read) const {
    Counts result{};
    std::ranges::transform(counters, result.begin(), read);
    return result;
  }

  std::array<CompletionCounter, 6> counters;
};

void exchange_one_of_each(const Side& client, const Side& server) {
  constexpr SendOptions unsignaled{.flags = SendFlags::none};
  server.qp.post_recv(server.memory.slice());
  client.qp.post_send(client.memory.slice(0, 1), unsignaled);
  for (int count = 0; count < 2; ++count)
    client.qp.post_write(client.memory.slice(0, 10), client.remote, unsignaled);
  client.qp.post_read(client.memory.slice(0, 5000), client.remote);
  client.sent();
}

TEST(CompletionCounters, CountEachKindOfWorkSignaledOrNot) {
  Counted client(newer::IBV_COMP_CNTR_TYPE_WRS);
  Counted server(newer::IBV_COMP_CNTR_TYPE_BYTES);
  connect(client, server);
  exchange_one_of_each(client, server);
  EXPECT_EQ(client.counts(), (Counted::Counts{1, 0, 1, 0, 2, 0}));
  EXPECT_EQ(server.counts(), (Counted::Counts{0, 1, 0, 5000, 0, 20}));
}

TEST(CompletionCounters, CountFailuresAndFlushesApart) {
  Counted client(newer::IBV_COMP_CNTR_TYPE_WRS);
  Counted server(newer::IBV_COMP_CNTR_TYPE_WRS);
  connect(client, server);
  server.qp.post_recv({});
  client.remote.rkey ^= 1;
  client.qp.post_write(client.memory.slice(0, 8), client.remote);
  client.qp.post_send({});
  EXPECT_EQ(client.counts(&CompletionCounter::read_errors), (Counted::Counts{1, 0, 0, 0, 1, 0}));
  EXPECT_EQ(server.counts(&CompletionCounter::read_errors), (Counted::Counts{0, 1, 0, 0, 0, 1}));
  EXPECT_EQ(client.counts(), Counted::Counts{});
}

TEST(CompletionCounters, DoNotShareAnOperation) {
  const Counted side(newer::IBV_COMP_CNTR_TYPE_WRS);
  EXPECT_ERROR(side.counters[0].attach(side.qp, newer::QpAttachCompCntrAttr{.op_mask = 2}), EBUSY);
}

}  // namespace
}  // namespace verbsmith::test
