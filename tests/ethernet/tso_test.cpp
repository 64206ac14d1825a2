// TSO through the device, by both ways of posting.
#include <gmock/gmock.h>

#include "ethernet/raw_port.hpp"
#include "support/peers.hpp"
#include "support/strict.hpp"

namespace verbsmith::frames {
namespace {

enum class Call { post, batch };

const FlowOptions everything{.type = FlowType::sniffer};

class Tso : public RawEthernetTest, public testing::WithParamInterface<Call> {
 protected:
  /// Sends the payload in three slices, of which the first ends within a frame.
  static Completion send(const RawPort& port, const Bytes& header, const Bytes& payload, std::uint16_t mss,
                         SendFlags flags = SendFlags::ip_checksum) {
    const MemoryRegion memory = port.copy_of(payload);
    const std::size_t third = payload.size() / 3;
    const std::array slices = {memory.slice(0, third), memory.slice(third, third),
                               memory.slice(2 * third, payload.size() - 2 * third)};
    if (GetParam() == Call::post) {
      port.qp.post_tso(slices, {header, mss}, {.id = 9, .flags = flags | SendFlags::signaled});
    } else {
      auto batch = port.qp.batch();
      batch.send_tso(slices, {header, mss}).flags(flags).signaled(9);
      batch.submit();
    }
    return port.qp.send_cq().wait(patience);
  }

  std::mt19937 random{4};
};

TEST_P(Tso, TheLargestSendGivesItsFramesAndOneCompletion) {
  RawPort sender;
  RawPort receiver(everything);
  const Shape shape{.flags = ack | psh | fin | cwr};
  const Bytes payload = random_bytes(random, sender.pd.context().query_device_ex().tso_caps.max_tso);
  ASSERT_GE(payload.size(), 256U << 10);

  const Completion completion = send(sender, frame(shape), payload, 1460).check();
  EXPECT_EQ(completion.opcode(), CompletionOpcode::tso);
  EXPECT_EQ(completion.id(), 9U);
  EXPECT_FALSE(sender.qp.send_cq().poll_one());
  EXPECT_TRUE(receiver.arrived() == segmented(shape, payload, 1460, true));
  EXPECT_EQ(receiver.last_flags, CompletionFlags::ip_checksum_ok);
}

TEST_P(Tso, AnyHeaderAndSizeReachesEveryReceiver) {
  const test::Breaks on_purpose("empty-sge");
  RawPort sender;
  RawPort first(everything);
  RawPort second({.specs = {TcpSpec{}}});
  for (int round = 0; round < 100; ++round) {
    // libmlx5 garbles a request whose header crosses the end of the send queue.
    if (driver_name() != "soft" && round % 20 == 0) sender = RawPort();
    const Shape shape = random_shape(random);
    const std::uint16_t mss = 1 + random() % (round % 2 == 0 ? 50 : 1800);
    const Bytes payload = random_bytes(random, round % 5 == 0 ? mss * (random() % 4) : random() % (20 * mss));
    const bool checksums = round % 3 != 0;
    send(sender, frame(shape), payload, mss, checksums ? SendFlags::ip_checksum : SendFlags::none).check();
    const std::vector<Bytes> expected = segmented(shape, payload, mss, checksums);
    ASSERT_TRUE(first.arrived() == expected) << "round " << round;
    ASSERT_TRUE(second.arrived() == expected) << "round " << round;
  }
}

TEST_P(Tso, FramesReachAnotherProcessInOrder) {
  RawPort receiver({.specs = {TcpSpec{.dst_port = 80}}});
  const Shape shape{.vlans = {5}, .ipv6 = true, .destination_port = 80, .tcp_options = 3};
  const Bytes payload =
      random_bytes(random, std::min(1U << 20, receiver.pd.context().query_device_ex().tso_caps.max_tso));
  const test::Peer sender(test::Placement::processes,
                          [&](const test::Line&) { send(RawPort(), frame(shape), payload, 1428).check(); });
  const std::vector<Bytes> expected = segmented(shape, payload, 1428, true);
  EXPECT_TRUE(receiver.receive(expected.size()) == expected);
}

TEST_P(Tso, ABadRequestFailsAndSendsNothing) {
  RawPort receiver(everything);
  const Bytes good = frame({.tcp_options = 1});
  const std::size_t max_tso = receiver.pd.context().query_device_ex().tso_caps.max_tso;
  const auto status = [](const Bytes& header, std::size_t size, std::uint16_t mss = 1460) {
    return to_native(send(RawPort(), header, Bytes(size), mss).status());
  };
  EXPECT_EQ(status(Bytes(good.begin(), good.end() - 1), 100), IBV_WC_LOC_QP_OP_ERR);
  EXPECT_EQ(status(Bytes(good.begin(), good.begin() + 20), 100), IBV_WC_LOC_QP_OP_ERR);
  EXPECT_EQ(status(frame({.protocol = udp}), 100), IBV_WC_LOC_QP_OP_ERR);
  if (driver_name() != "soft" && GetParam() == Call::post) {
    EXPECT_ERROR(status(good, max_tso + 1), EINVAL, "max_tso");
  } else {
    EXPECT_EQ(status(good, max_tso + 1), IBV_WC_LOC_LEN_ERR);
  }
  EXPECT_EQ(status(good, 65'535, 65'535), IBV_WC_LOC_LEN_ERR);
  EXPECT_ERROR(status(Bytes(max_tso_header + 1), 100), EINVAL, "max_tso_header");
  EXPECT_ERROR(status(good, 100, 0), EINVAL);
  EXPECT_THAT(receiver.arrived(), testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(, Tso, testing::Values(Call::post, Call::batch),
                         [](const auto& test) { return test.param == Call::post ? "post" : "batch"; });

}  // namespace
}  // namespace verbsmith::frames
