// Segmentation, checksums and the receive hash, on frames in memory.
#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include "ethernet/frames.hpp"
#include "soft/wire/ethernet/checksum.hpp"
#include "soft/wire/ethernet/tso.hpp"

namespace verbsmith::soft {
namespace {

using namespace frames;

TEST(Segmenter, GivesTheFramesOfAPlainSenderForAnyHeaderAndSize) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const Shape shape = random_shape(random);
    const std::size_t mss = 1 + random() % (round % 2 == 0 ? 40 : 2000);
    const Bytes payload = random_bytes(random, round % 5 == 0 ? mss * (random() % 4) : random() % (5 * mss));
    const bool checksums = round % 3 != 0;
    // Checksums that are to be filled in hold stale values.
    const auto segmenter = TsoSegmenter::parse(frame(shape, {}, checksums), mss, checksums);
    ASSERT_TRUE(segmenter);

    std::size_t offset = 0;
    for (const Bytes& expected : segmented(shape, payload, mss, checksums)) {
      const auto part = std::span(payload).subspan(offset, std::min(mss, payload.size() - offset));
      Bytes built(segmenter->header_size());
      append(built, part);
      segmenter->finish_frame(built, offset, offset + part.size() == payload.size());
      ASSERT_EQ(built, expected) << "round " << round << ", offset " << offset;
      Bytes written(built.size());
      segmenter->write_frame(written, part.data(), offset, offset + part.size() == payload.size());
      ASSERT_EQ(written, expected) << "round " << round << ", offset " << offset;
      offset += part.size();
    }
  }
}

TEST(Segmenter, RefusesEveryTruncationAndWhatIsNotTcp) {
  for (const bool ipv6 : {false, true}) {
    const Bytes header = frame({.vlans = {5}, .ipv6 = ipv6, .ip_options = 2, .tcp_options = 3});
    for (std::size_t size = 0; size < header.size(); ++size) {
      EXPECT_FALSE(TsoSegmenter::parse(std::span(header).first(size), 1460, true)) << size;
    }
    EXPECT_FALSE(TsoSegmenter::parse(header, 0, true));
    EXPECT_FALSE(TsoSegmenter::parse(frame({.ipv6 = ipv6, .protocol = udp}), 1460, true));
    EXPECT_FALSE(TsoSegmenter::parse(frame({.ipv6 = ipv6}, Bytes(1)), 1460, true));
  }
  EXPECT_FALSE(TsoSegmenter::parse(frame({.ipv6 = true, .ip_options = 256}), 1460, true));
}

TEST(Checksums, AreRightAtEveryLengthAndSpareThePadding) {
  std::mt19937 random(2);
  for (std::size_t size = 0; size < 200; ++size) {
    Shape shape = random_shape(random);
    shape.protocol = random() % 2 == 0 ? tcp : udp;
    const Bytes payload = random_bytes(random, size);
    const Bytes padding = random_bytes(random, size % 7);
    Bytes built = frame(shape, payload);
    Bytes expected = frame(shape, payload, true);
    append(built, padding);
    append(expected, padding);
    fill_checksums(built);
    EXPECT_EQ(fill_checksums(built), !shape.ipv6);  // What the fields held does not count.
    ASSERT_EQ(built, expected) << size;
    EXPECT_EQ(checksums_good(built), !shape.ipv6);
  }
}

TEST(Checksums, KeepEveryCarryOfTheLargestPacket) {
  const Bytes ones(65'535 - 40, std::byte{0xff});
  Bytes built = frame({}, ones);
  fill_checksums(built);
  EXPECT_EQ(built, frame({}, ones, true));
}

TEST(Checksums, UdpSendsZeroAsAllOnes) {
  const Bytes probe = frame({.protocol = udp}, Bytes(2), true);
  Bytes built = frame({.protocol = udp}, std::span(probe).subspan(40, 2));
  fill_checksums(built);
  EXPECT_EQ(Bytes(built.begin() + 40, built.begin() + 42), Bytes(2, std::byte{0xff}));
}

TEST(Checksums, AnyChangedByteIsNoticed) {
  const Bytes good = frame({}, Bytes(33), true);
  for (std::size_t at = 14; at < good.size(); ++at) {
    Bytes bad = good;
    bad[at] ^= std::byte{4};
    EXPECT_FALSE(checksums_good(bad)) << at;
  }
}

TEST(Checksums, LeaveAloneWhatTheyCannotCover) {
  Bytes arp = frame({}, Bytes(10));
  arp[13] = std::byte{0x06};
  Bytes cut = frame({.ipv6 = true}, Bytes(10));
  cut.pop_back();
  for (const Bytes& original : {arp, cut, Bytes(5), Bytes()}) {
    Bytes copy = original;
    fill_checksums(copy);
    EXPECT_EQ(copy, original);
  }
  Bytes fragment = frame({}, Bytes(10));
  fragment[20] = std::byte{0x20};
  const Bytes rest(fragment.begin() + 34, fragment.end());
  fill_checksums(fragment);
  EXPECT_EQ(Bytes(fragment.begin() + 34, fragment.end()), rest);
}

TEST(ReceiveHash, GivesThePublishedVerificationValues) {
  // The key and the first IPv4 and IPv6 cases of Microsoft's RSS specification.
  constexpr std::array<std::uint8_t, 40> key = {0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67,
                                                0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb,
                                                0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30,
                                                0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa};
  FrameFields fields = parse_frame(frame({.source_ip = 0x420995bb,
                                          .destination_ip = 0xa18e6450,
                                          .source_port = 2794,
                                          .destination_port = 1766}));
  EXPECT_EQ(rss_hash(fields, IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_SRC_PORT_UDP, key),
            0x323e8fc2U);
  EXPECT_EQ(rss_hash(fields, 0xff, key), 0x51ccc178U);
  fields.layers = Layer::ipv6 | Layer::tcp;
  fields.source_ip = {0x3f, 0xfe, 0x25, 0x01, 0x02, 0x00, 0x1f, 0xff, 0, 0, 0, 0, 0, 0, 0, 7};
  fields.destination_ip = {0x3f, 0xfe, 0x25, 0x01, 0x02, 0x00, 0x00, 0x03, 0, 0, 0, 0, 0, 0, 0, 1};
  EXPECT_EQ(rss_hash(fields, 0xff, key), 0x40207d3dU);
}

}  // namespace
}  // namespace verbsmith::soft
