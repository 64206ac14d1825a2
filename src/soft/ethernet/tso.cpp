#include "soft/ethernet/tso.hpp"

#include <cstring>

#include "soft/ethernet/checksum.hpp"
#include "soft/ethernet/wire.hpp"

namespace verbsmith::soft {

using namespace wire;

std::optional<TsoSegmenter> TsoSegmenter::parse(std::span<const std::byte> header, std::uint16_t mss,
                                                bool fill_checksums) noexcept {
  if (mss == 0 || header.empty() || header.size() > max_header_size) return std::nullopt;
  TsoSegmenter segmenter;
  std::memcpy(segmenter.header_.data(), header.data(), header.size());
  segmenter.layout_ = frame_layout(std::span(segmenter.header_).first(header.size()));
  if (!segmenter.layout_.has(Layer::tcp) || segmenter.header_size() != header.size()) return std::nullopt;
  segmenter.mss_ = mss;
  segmenter.fill_checksums_ = fill_checksums;
  return segmenter;
}

void TsoSegmenter::finish_frame(std::span<std::byte> frame, std::size_t payload_offset,
                                bool last) const noexcept {
  std::memcpy(frame.data(), header_.data(), header_size());

  std::byte* ip = &frame[layout_.network];
  const std::size_t packet_size = frame.size() - layout_.network;
  if (layout_.has(Layer::ipv4)) {
    store16(ip + ipv4::length, packet_size);
    store16(ip + ipv4::id, load16(&header_[layout_.network + ipv4::id]) + payload_offset / mss_);
  } else {
    store16(ip + ipv6::length, packet_size - ipv6::size);
  }

  std::byte* segment = &frame[layout_.transport];
  store32(segment + tcp::sequence, load32(&header_[layout_.transport + tcp::sequence]) + payload_offset);
  if (payload_offset != 0) segment[tcp::flags] &= ~tcp::cwr;
  if (!last) segment[tcp::flags] &= ~(tcp::fin | tcp::psh);

  if (fill_checksums_) fill_checksums(frame, layout_);
}

}  // namespace verbsmith::soft
