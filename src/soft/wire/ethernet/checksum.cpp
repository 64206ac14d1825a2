#include "soft/wire/ethernet/checksum.hpp"

#include "soft/wire/ethernet/byte_order.hpp"

namespace verbsmith::soft {
namespace {

using namespace wire;
using Bytes = std::span<const std::byte>;

std::uint16_t ipv4_checksum(Bytes frame, const FrameLayout& layout) {
  return InternetSum().add(frame.subspan(layout.network, layout.transport - layout.network)).checksum();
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
  return pseudo_header_sum(frame, layout).add(segment.size()).add(segment).checksum();
}

}  // namespace

InternetSum pseudo_header_sum(Bytes frame, const FrameLayout& layout) noexcept {
  const Bytes addresses = layout.has(Layer::ipv4) ? frame.subspan(layout.network + ipv4::source, 8)
                                                  : frame.subspan(layout.network + ipv6::source, 32);
  return InternetSum().add(addresses).add(layout.protocol);
}

bool fill_checksums(std::span<std::byte> frame) noexcept {
  const FrameLayout layout = frame_layout(frame);
  if (layout.has(Layer::ipv4)) {
    std::byte* field = &frame[layout.network + ipv4::checksum];
    store16(field, 0);
    store16(field, ipv4_checksum(frame, layout));
  }
  const Bytes segment = segment_of(frame, layout);
  if (segment.empty()) return false;
  const bool is_udp = layout.has(Layer::udp);
  std::byte* field = &frame[layout.transport + (is_udp ? udp::checksum : tcp::checksum)];
  store16(field, 0);
  const std::uint16_t checksum = segment_checksum(frame, layout, segment);
  // To UDP, 0 means that there is no checksum.
  store16(field, is_udp && checksum == 0 ? 0xffff : checksum);
  return layout.has(Layer::ipv4);
}

bool checksums_good(Bytes frame) noexcept {
  const FrameLayout layout = frame_layout(frame);
  const Bytes segment = segment_of(frame, layout);
  if (segment.empty() || !layout.has(Layer::ipv4) || ipv4_checksum(frame, layout) != 0) return false;
  if (layout.has(Layer::udp) && load16(&segment[udp::checksum]) == 0) return true;
  return segment_checksum(frame, layout, segment) == 0;
}

}  // namespace verbsmith::soft
