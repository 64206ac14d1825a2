// A scripted peer on the other end of a link, for what two healthy processes never do to each other: losing,
// repeating and garbling packets.
#include <poll.h>
#include <sys/socket.h>

#include <random>
#include <thread>

#include "soft/fabric/names/names.hpp"
#include "soft/fabric/shm/directory.hpp"
#include "soft/refusal.hpp"
#include "support/fixture.hpp"
#include "support/strict.hpp"

namespace verbsmith::test {
namespace {

using soft::Header;
using soft::PacketType;
using soft::Syndrome;

soft::Descriptor connect_to_process_of(const QueuePair& qp) {
  return soft::names().connect(support::format("node/{}", soft::slot_of(qp.number())));
}

bool is_hung_up(int socket) {
  pollfd watched{socket, POLLRDHUP};
  return ::poll(&watched, 1, std::chrono::milliseconds(patience).count()) == 1;
}

class Wire : public testing::Test {
 protected:
  Wire() {
    // The process's reply shows that it has taken the link up, and will use it for this slot.
    link->post({.type = soft::Directory::hello});
    link->flush();
    EXPECT_EQ(next().type, soft::Directory::welcome);
    connect_side();
  }

  void connect_side() {
    side.qp.modify({.state = QpState::reset});
    QpAddress peer = side.qp.address();
    peer.qp_num = slot << soft::index_bits | 1;
    side.qp.connect(peer, {.timeout = 10});
    first_psn = side.qp.query().attributes.rq_psn;
  }

  /// `header.psn` counts from the first that the QP expects.
  void send(Header header, soft::Bytes payload = {}) {
    header.destination = side.qp.number();
    header.psn = (first_psn + header.psn) & soft::psn_mask;
    header.mtu = IBV_MTU_4096;
    header.flags = (header.flags | Header::ack_request) & ~Header::single_copy;
    link->post(header, payload);
    link->resume_senders();
    link->flush();
  }

  void reply(Syndrome syndrome, std::uint32_t psn) {
    send({.type = PacketType::acknowledge,
          .psn = psn - first_psn,
          .key = static_cast<std::uint32_t>(syndrome)});
  }

  Header next() {
    Header header{};
    const auto deadline = std::chrono::steady_clock::now() + patience;
    const auto note = [&](const soft::Packet& packet) {
      header = packet.header;
      if (packet.remote != nullptr)
        payload_was_readable = packet.remote->copy(word.data(), packet.payload.first(word.size()));
    };
    while (link->read(1, note) == 0) {
      if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("no packet came");
      std::this_thread::yield();
    }
    link->flush();
    return header;
  }

  /// Passes over the repeats that the QP's timer may have caused.
  Header next_at(std::uint32_t psn) {
    for (;;) {
      if (const Header header = next(); header.psn == (psn & soft::psn_mask)) return header;
    }
  }

  void expect_reply(Syndrome syndrome, std::uint32_t psn) {
    const Header header = next();
    EXPECT_EQ(header.type, PacketType::acknowledge);
    EXPECT_EQ(static_cast<Syndrome>(header.key), syndrome);
    EXPECT_EQ(soft::psn_distance(first_psn, header.psn), psn);
  }

  // Each test has a slot of its own: the process may not have noticed yet that the last one's has gone.
  static inline std::uint32_t tests_so_far = 0;

  Side side{{.size = 1 << 17}};
  std::uint32_t slot = 1 + (soft::slot_of(side.qp.number()) + tests_so_far++) % (soft::slot_count - 2);
  std::optional<soft::Link> link{
      soft::Link::offer(connect_to_process_of(side.qp), slot, soft::slot_of(side.qp.number())).value()};
  std::uint32_t first_psn = 0;
  std::optional<bool> payload_was_readable;
  std::array<std::byte, 8> word{std::byte{7}};
};

TEST_F(Wire, ARepeatedSendIsAcknowledgedAgainButDeliveredOnce) {
  side.qp.post_recv(side.memory.slice(0, 8), 1);
  side.qp.post_recv(side.memory.slice(8, 8), 2);
  for (int copy = 0; copy < 2; ++copy) {
    send({.type = PacketType::send, .total = 8}, word);
    expect_reply(Syndrome::ack, 1);
  }
  EXPECT_EQ(side.received().id(), 1U);
  EXPECT_FALSE(side.qp.recv_cq().poll_one());
}

TEST_F(Wire, ARepeatedAtomicGetsItsFirstResultAndIsAppliedOnce) {
  const std::array<std::uint64_t, 2> operands{5, 0};
  for (const auto& [psn, found] : {std::pair{0U, 0U}, {1U, 5U}, {0U, 0U}, {1U, 5U}}) {
    send({.type = PacketType::fetch_add,
          .psn = psn,
          .total = 8,
          .key = side.memory.rkey(),
          .address = side.memory.iova()},
         std::as_bytes(std::span(operands)));
    const Header response = next();
    EXPECT_EQ(response.type, PacketType::atomic_response);
    EXPECT_EQ(response.address, found);
  }
  EXPECT_EQ(word_at(side.memory, 0), 10U);
}

TEST_F(Wire, AGapIsReportedOnceAndClosedByTheMissingPacket) {
  const Header write{
      .type = PacketType::write, .total = 8, .key = side.memory.rkey(), .address = side.memory.iova()};
  for (const std::uint32_t psn : {1, 2, 0}) {
    Header header = write;
    header.psn = psn;
    header.address += 8 * psn;
    send(header, word);
    if (psn == 1) expect_reply(Syndrome::sequence_error, 0);
  }
  expect_reply(Syndrome::ack, 1);
  EXPECT_EQ(word_at(side.memory, 0), 7U);
  EXPECT_TRUE(untouched(side.bytes(8, 16)));
}

// A tick finds a missed packet a millisecond later. So this looks as soon as `arm` returns, and often enough
// that no tick can have stood in each time.
TEST_F(Wire, ArmingACqTakesInWhatCameWithNoDoorbellAndAsksForTheDoorbell) {
  const CompletionQueue cq = side.qp.recv_cq();
  int events = 0;
  for (std::uint32_t psn = 0; psn < 100; ++psn) {
    side.qp.post_recv(side.memory.slice());
    const Wait limit = Wait(patience).started();
    while (!link->is_polled() && !limit.expired()) ASSERT_FALSE(cq.poll_one());
    ASSERT_TRUE(link->is_polled() || !limit.expired());
    link->post({.type = PacketType::send,
                .mtu = IBV_MTU_4096,
                .destination = side.qp.number(),
                .psn = (first_psn + psn) & soft::psn_mask});
    cq.arm();
    ASSERT_FALSE(link->is_polled());
    pollfd channel{cq.channel().fd(), POLLIN};
    const bool has_event = ::poll(&channel, 1, 0) == 1;
    // Without an event, a tick had delivered the packet before the CQ was armed.
    if (has_event) std::ignore = cq.channel().wait(patience);
    events += has_event ? 1 : 0;
    ASSERT_TRUE(cq.poll_one());
    link->read(soft::Link::whole_ring, [](const soft::Packet&) {});
  }
  EXPECT_GT(events, 50);
}

// The doorbell is rung only once until its reader sleeps again. Ticks would hide a helper that forgot to ask
// for the next one, so this looks at the ring's state itself.
TEST_F(Wire, TheHelperAsksForTheDoorbellAgainBeforeItSleeps) {
  for (std::uint32_t psn = 0; psn < 100; ++psn) {
    send({.type = PacketType::write,
          .psn = psn,
          .total = 8,
          .key = side.memory.rkey(),
          .address = side.memory.iova()},
         word);
    expect_reply(Syndrome::ack, psn + 1);
    const Wait limit = Wait(patience).started();
    while (link->is_peer_awake() && !limit.expired()) std::this_thread::yield();
    ASSERT_FALSE(link->is_peer_awake());
  }
}

TEST_F(Wire, ASendThatGetsNoAckIsSentAgain) {
  side.qp.post_send(side.memory.slice(0, 8), {.id = 4});
  const Header first = next();
  EXPECT_EQ(next().psn, first.psn);
  reply(Syndrome::ack, first.psn + 1);
  EXPECT_EQ(side.sent().id(), 4U);
}

TEST_F(Wire, ARetryThatIsCutDifferentlyGoesOnWhereTheMessageBrokeOff) {
  constexpr std::uint32_t size = 3 * soft::max_fragment;
  const MemoryRegion target = side.pd.allocate(size);
  std::vector<std::byte> message(size);
  fill(message, 1);
  side.qp.post_recv(target.slice());
  send({.total = size}, std::span(message).first(soft::max_fragment));
  link->commit_single_copy({.flags = Header::single_copy,
                            .mtu = IBV_MTU_4096,
                            .destination = side.qp.number(),
                            .psn = first_psn,
                            .length = size,
                            .total = size},
                           message.data(), 0);
  link->flush();
  EXPECT_EQ(side.received().byte_len(), size);
  EXPECT_TRUE(holds(target.bytes(), 1));
}

TEST_F(Wire, AfterAnRnrWaitOnePacketGoesAheadOfTheRest) {
  for (int count = 0; count < 3; ++count) side.qp.post_send(side.memory.slice(0, 8));
  const std::uint32_t start = next().psn;
  next_at(start + 2);
  for (int round = 0; round < 3; ++round) {
    send({.type = PacketType::acknowledge,
          .psn = start - first_psn,
          .immediate = 1,
          .key = static_cast<std::uint32_t>(Syndrome::rnr_nak)});
    EXPECT_EQ(next().psn, start);
  }
  reply(Syndrome::ack, start + 1);
  next_at(start + 2);
}

TEST_F(Wire, AReceiveThatOneWaiterOfAnSrqLeavesUnusedIsAnnouncedToTheOthers) {
  const SharedReceiveQueue srq = side.pd.create_srq({.max_wr = 1});
  std::vector<QueuePair> waiters;
  for (int count = 0; count < 3; ++count) {
    const QueuePair& qp = waiters.emplace_back(side.pd.create_qp({.srq = srq}));
    QpAddress peer = qp.address();
    peer.qp_num = slot << soft::index_bits | 1;
    qp.connect(peer);
    link->post({.mtu = IBV_MTU_4096, .destination = qp.number(), .psn = peer.psn});
    link->flush();
    ASSERT_EQ(Syndrome{next().key}, Syndrome::rnr_nak);
  }
  srq.post_recv(side.memory.slice());
  for (const QueuePair& qp : waiters) {
    const Header notice = next();
    EXPECT_EQ(Syndrome{notice.key}, Syndrome::receive_posted);
    EXPECT_EQ(notice.source, qp.number());
  }
}

TEST_F(Wire, UnderAFaultRuleASingleCopyTransferGoesAroundTheLostFragment) {
  const Breaks on_purpose("region-deregistered");
  const Faults faults("drop:nth=3");
  const MemoryRegion memory = side.pd.allocate(6 * soft::max_fragment);
  side.qp.post_write(memory.slice(), {.size = memory.size()});
  for (const auto& [offset, fragments] : {std::pair{0U, 2U}, {3U, 3U}}) {
    const Header header = next();
    EXPECT_TRUE(header.has(Header::single_copy));
    EXPECT_EQ(header.offset, offset * soft::max_fragment);
    EXPECT_EQ(header.length, fragments * soft::max_fragment);
  }
  EXPECT_EQ(faults.hits(), 1U);
}

TEST_F(Wire, UnderAFaultRuleAReplyStillPiggybacksItsAck) {
  const Faults faults("drop:nth=1000000,op=any");
  link->set_polling(true);
  // A tick can send the ACK by itself first.
  bool has_piggybacked = false;
  for (std::uint32_t psn = 0; psn < 50 && !has_piggybacked; ++psn) {
    side.qp.post_recv(side.memory.slice());
    link->post(
        {.mtu = IBV_MTU_4096, .destination = side.qp.number(), .psn = (first_psn + psn) & soft::psn_mask});
    for (const Wait limit = Wait(patience).started(); !side.qp.recv_cq().poll_one();)
      ASSERT_FALSE(limit.expired());
    side.qp.post_send(side.memory.slice(0, 8));
    unsigned packets = 0;
    const unsigned entries = link->read(soft::Link::whole_ring, [&](const soft::Packet&) { ++packets; });
    link->flush();
    has_piggybacked = packets > entries;
  }
  EXPECT_TRUE(has_piggybacked);
}

TEST_F(Wire, ANakResumesALongMessageWhereItNames) {
  // In pieces too small for a single-copy transfer.
  const MemoryRegion& memory = side.memory;
  side.qp.post_send({memory.slice(0, soft::max_fragment), memory.slice(0, soft::max_fragment),
                     memory.slice(0, soft::max_fragment)});
  constexpr std::uint32_t psns_a_fragment = soft::max_fragment / 4096;
  const std::uint32_t start = next().psn;
  next_at(start + 2 * psns_a_fragment);
  reply(Syndrome::sequence_error, start + psns_a_fragment);
  EXPECT_EQ(next_at(start + psns_a_fragment).offset, soft::max_fragment);
  reply(Syndrome::ack, start + 3 * psns_a_fragment);
  EXPECT_EQ(side.sent().byte_len(), 3 * soft::max_fragment);
}

TEST_F(Wire, ASingleCopyPayloadIsRevokedWhenItsQpOrItsRegionGoes) {
  const Breaks on_purpose("region-deregistered");
  const auto write_from = [&](const MemoryRegion& region) {
    side.qp.post_write(region.slice(0, soft::min_single_copy), {.size = soft::min_single_copy});
  };
  write_from(side.memory);
  side.qp.modify({.state = QpState::error});
  next();
  EXPECT_EQ(std::exchange(payload_was_readable, std::nullopt), false);

  connect_side();
  write_from(side.pd.allocate(soft::min_single_copy));
  next();
  EXPECT_EQ(payload_was_readable, false);
}

TEST_F(Wire, AnUnreadablePayloadIsAskedForAgainAndEndsSingleCopyTransfers) {
  Header header{.type = PacketType::write,
                .flags = Header::single_copy,
                .mtu = IBV_MTU_4096,
                .destination = side.qp.number(),
                .psn = first_psn,
                .length = soft::min_single_copy,
                .total = soft::min_single_copy,
                .key = side.memory.rkey(),
                .address = side.memory.iova()};
  ASSERT_TRUE(link->allows_single_copy());
  link->commit_single_copy(header, nullptr, 0);
  expect_reply(Syndrome::resend, 0);
  EXPECT_FALSE(link->allows_single_copy());
  EXPECT_EQ(side.qp.state(), QpState::rts);
}

TEST_F(Wire, AResponseLongerThanItsReadFailsAndWritesNothing) {
  side.qp.post_read(side.memory.slice(0, 4), {.size = 4});
  send({.type = PacketType::read_response, .psn = next().psn - first_psn, .total = 8}, word);
  EXPECT_EQ(side.next_send().native().status, IBV_WC_BAD_RESP_ERR);
  EXPECT_TRUE(untouched(side.bytes(0, 8)));
}

TEST_F(Wire, GarbageTouchesNothingOutsideTheRegionOrTheConnection) {
  const Pair bystanders;
  const MemoryRegion exposed = side.pd.register_memory(side.bytes(4096, 4096), full_access);
  const std::vector payload(soft::max_fragment, std::byte{0xee});
  std::mt19937 random(2);
  const auto any_of = [&](std::initializer_list<std::uint32_t> values) {
    return random() % 8 == 0 ? static_cast<std::uint32_t>(random())
                             : values.begin()[random() % values.size()];
  };
  for (int round = 0; round < 500; ++round) {
    side.qp.post_recv(exposed.slice());
    side.qp.post_read(exposed.slice(), {.size = exposed.size()});
    for (std::uint32_t psn = 0; psn < 4; ++psn) {
      const std::uint32_t length =
          any_of({0, 8, 16, 4096, 4097, soft::max_fragment}) % (soft::max_fragment + 1);
      send({.type = static_cast<PacketType>(random() % 15),
            .flags = static_cast<std::uint8_t>(random()),
            .psn = any_of({0, psn}),
            .total = any_of({length, 8, ~0U}),
            .offset = any_of({0, 0, 4096}),
            .key = any_of({exposed.rkey()}),
            .address = exposed.iova() + static_cast<std::int32_t>(any_of({0, 8, 4092, ~0U}))},
           std::span(payload).first(length));
    }
    link->read(soft::RingMemory::slot_count, [](const soft::Packet&) {});
    link->flush();
    connect_side();
  }
  side.qp.modify({.state = QpState::error});
  EXPECT_FALSE(untouched(exposed.bytes())) << "no packet was good enough to be carried out";
  EXPECT_TRUE(untouched(side.bytes(0, 4096)));
  EXPECT_TRUE(untouched(side.memory.bytes().subspan(8192)));
  bystanders.client.qp.post_write(bystanders.client.memory.slice(), bystanders.client.remote);
  EXPECT_TRUE(bystanders.client.next_send().ok());
}

TEST_F(Wire, AnImpossibleLengthEndsTheLink) {
  link->commit({.length = soft::max_single_copy + 1});
  link->flush();
  EXPECT_TRUE(is_hung_up(link->descriptor()));
}

TEST_F(Wire, AnotherVersionEndsTheLink) {
  const std::array<std::uint32_t, 2> greeting{soft::wire_version + 1, slot};
  ASSERT_EQ(::send(link->descriptor(), greeting.data(), sizeof greeting, 0), ssize_t{sizeof greeting});
  EXPECT_TRUE(is_hung_up(link->descriptor()));
}

TEST_F(Wire, AnOfferWithoutRingsIsTurnedAway) {
  const auto socket = connect_to_process_of(side.qp);
  const std::array<std::uint32_t, 2> greeting{soft::wire_version, slot};
  ASSERT_EQ(::send(socket.get(), greeting.data(), sizeof greeting, 0), ssize_t{sizeof greeting});
  EXPECT_TRUE(is_hung_up(socket.get()));
}

}  // namespace
}  // namespace verbsmith::test
