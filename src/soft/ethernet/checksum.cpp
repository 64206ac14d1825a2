#include "soft/ethernet/checksum.hpp"

#include <endian.h>

#include <cstring>

#include "soft/ethernet/wire.hpp"

namespace verbsmith::soft {
namespace {

using namespace wire;
using Bytes = std::span<const std::byte>;

template <typename Word>
Word load(const std::byte* at) {
  Word word;
  std::memcpy(&word, at, sizeof word);
  return word;
}

/// A one's complement sum comes out the same in any byte order and any word size (RFC 1071), so this adds
/// native 32-bit words and leaves the carries in the upper half, for `fold`.
std::uint64_t sum(Bytes bytes) {
  // The compiler maps these to the SSE2 or NEON that every 64-bit processor has, or else to plain code.
  using Lanes = std::uint64_t __attribute__((vector_size(16)));
  const std::byte* at = bytes.data();
  std::size_t left = bytes.size();
  Lanes whole{};
  Lanes upper{};
  for (; left >= 2 * sizeof(Lanes); at += 2 * sizeof(Lanes), left -= 2 * sizeof(Lanes)) {
    const auto first = load<Lanes>(at);
    const auto second = load<Lanes>(at + sizeof(Lanes));
    whole += first + second;
    upper += (first >> 32U) + (second >> 32U);
  }
  // Taking the upper words out of the wrapped sum leaves the exact sum of the lower ones.
  const Lanes lanes = whole - (upper << 32U) + upper;
  std::uint64_t total = lanes[0] + lanes[1];
  for (; left >= 4; at += 4, left -= 4) total += load<std::uint32_t>(at);
  if ((left & 2U) != 0) total += load<std::uint16_t>(at);
  if ((left & 1U) != 0) total += htobe16(load8(at + left - 1) << 8U);
  return total;
}

/// The checksum for a sum. It is 0 for data that already holds its right checksum.
std::uint16_t fold(std::uint64_t total) {
  total = (total & 0xffffffffU) + (total >> 32U);
  for (int round = 0; round < 3; ++round) total = (total & 0xffffU) + (total >> 16U);
  return be16toh(static_cast<std::uint16_t>(~total));
}

std::uint16_t ipv4_checksum(Bytes frame, const FrameLayout& layout) {
  return fold(sum(frame.subspan(layout.network, layout.transport - layout.network)));
}

/// The TCP or UDP segment, without the padding of a short frame. Empty if there is no whole one.
Bytes segment_of(Bytes frame, const FrameLayout& layout) {
  if (!layout.has(Layer::tcp | Layer::udp)) return {};
  const std::byte* ip = &frame[layout.network];
  const std::size_t end = layout.network + (layout.has(Layer::ipv4) ? load16(ip + ipv4::length)
                                                                    : ipv6::size + load16(ip + ipv6::length));
  if (end < layout.payload || end > frame.size()) return {};
  return frame.subspan(layout.transport, end - layout.transport);
}

std::uint16_t segment_checksum(Bytes frame, const FrameLayout& layout, Bytes segment) {
  const Bytes addresses = layout.has(Layer::ipv4) ? frame.subspan(layout.network + ipv4::source, 8)
                                                  : frame.subspan(layout.network + ipv6::source, 32);
  return fold(sum(addresses) + htobe16(layout.protocol) + htobe16(segment.size()) + sum(segment));
}

}  // namespace

void fill_checksums(std::span<std::byte> frame) noexcept { fill_checksums(frame, frame_layout(frame)); }

void fill_checksums(std::span<std::byte> frame, const FrameLayout& layout) noexcept {
  if (layout.has(Layer::ipv4)) {
    std::byte* field = &frame[layout.network + ipv4::checksum];
    store16(field, 0);
    store16(field, ipv4_checksum(frame, layout));
  }
  const Bytes segment = segment_of(frame, layout);
  if (segment.empty()) return;
  const bool is_udp = layout.has(Layer::udp);
  std::byte* field = &frame[layout.transport + (is_udp ? udp::checksum : tcp::checksum)];
  store16(field, 0);
  const std::uint16_t checksum = segment_checksum(frame, layout, segment);
  // To UDP, 0 means that there is no checksum.
  store16(field, is_udp && checksum == 0 ? 0xffff : checksum);
}

bool checksums_good(Bytes frame) noexcept {
  const FrameLayout layout = frame_layout(frame);
  const Bytes segment = segment_of(frame, layout);
  if (segment.empty() || !layout.has(Layer::ipv4) || ipv4_checksum(frame, layout) != 0) return false;
  if (layout.has(Layer::udp) && load16(&segment[udp::checksum]) == 0) return true;
  return segment_checksum(frame, layout, segment) == 0;
}

}  // namespace verbsmith::soft
