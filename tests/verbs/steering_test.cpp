// The library's flows, work queues and RSS. What the device makes of frames is tested in tests/ethernet.
#include <set>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

constexpr MacAddress station = {0x02, 0, 0, 0, 0, 0x07};

class Steering : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_SUPPORT(sender.emplace(SideOptions{.qp = {.type = QpType::raw_packet}}));
    sender->qp.activate();
  }

  /// A UDP frame from 192.0.2.1 to 192.0.2.2 at `station`.
  void send(std::uint8_t src_port, std::uint8_t dst_port) const {
    const std::uint8_t frame[60] = {2,    0, 0,   0,  0, 7, 2, 0,        0,  0,        0, 1, 0x08, 0,
                                    0x45, 0, 0,   46, 0, 0, 0, 0,        64, 17,       0, 0, 192,  0,
                                    2,    1, 192, 0,  2, 2, 0, src_port, 0,  dst_port, 0, 26};
    std::memcpy(sender->memory.bytes().data(), frame, sizeof(frame));
    sender->qp.post_send(sender->memory.slice(0, sizeof(frame)));
    sender->sent();
  }

  std::optional<Side> sender;
};

TEST_F(Steering, AFlowDeliversWhatItMatchesForAsLongAsItLives) {
  const Side receiver({.qp = {.type = QpType::raw_packet}});
  receiver.qp.activate();
  Flow flow = receiver.qp.create_flow(
      {.specs = {EthernetSpec{.dst = station}, Ipv4Spec{.dst = {0xc0000200, 0xffffff00}},
                 UdpSpec{.dst_port = 53}}});
  receiver.qp.post_recv(receiver.memory.slice());
  receiver.qp.post_recv(receiver.memory.slice());
  send(1, 54);
  send(2, 53);
  EXPECT_EQ(receiver.received().byte_len(), 60U);
  EXPECT_EQ(receiver.memory.bytes()[35], std::byte{2});
  flow.close();
  send(3, 53);
  EXPECT_ERROR(receiver.qp.recv_cq().wait(moment), ETIMEDOUT);
}

TEST_F(Steering, RssKeepsEachStreamOnOneQueueAndUsesThemAll) {
  const Side receiver;
  const CompletionQueue cq = receiver.context.create_cq();
  std::vector<WorkQueue> queues;
  for (std::uint64_t index = 0; index < 2; ++index) {
    const WorkQueue& queue = queues.emplace_back(receiver.pd.create_work_queue({.cq = cq}));
    queue.move_to(WorkQueueState::ready);
    EXPECT_EQ(queue.state(), WorkQueueState::ready);
    for (int count = 0; count < 64; ++count) queue.post_recv(receiver.memory.slice(), index);
  }
  EXPECT_ERROR(receiver.context.create_indirection_table(std::vector(3, queues[0])), EINVAL, "power of two");
  std::array<std::uint8_t, 40> key{};
  fill(std::as_writable_bytes(std::span(key)), 1);
  const Flow flow = receiver.context.create_indirection_table(queues)
                        .create_qp(receiver.pd,
                                   HashFields::src_ipv4 | HashFields::dst_ipv4 | HashFields::src_port_udp |
                                       HashFields::dst_port_udp,
                                   key)
                        .create_flow({.specs = {EthernetSpec{.dst = station}}});
  queues.clear();

  std::set<std::uint64_t> used;
  for (std::uint8_t port = 0; port < 32; ++port) {
    send(port, 53);
    send(port, 53);
    const std::uint64_t queue = cq.wait(patience).check().id();
    EXPECT_EQ(cq.wait(patience).check().id(), queue);
    used.insert(queue);
  }
  EXPECT_EQ(used.size(), 2U);
}

TEST(Segmentation, ValuesThatDoNotFitAreRefusedNotCut) {
  const Pair pair;
  const std::vector<std::byte> header(65536 + 54);
  EXPECT_ERROR(pair.client.qp.post_tso({}, {std::span(header).first(54), 0}), EINVAL, "MSS");
  EXPECT_ERROR(pair.client.qp.post_tso({}, {header, 1460}), EINVAL, "65590", "16 bits");
}

}  // namespace
}  // namespace verbsmith::test
