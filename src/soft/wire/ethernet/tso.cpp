#include "soft/wire/ethernet/tso.hpp"

#include <cstring>
#include <utility>

#include "soft/wire/ethernet/byte_order.hpp"
#include "soft/wire/ethernet/checksum.hpp"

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
  segmenter.take_varying_fields();
  return segmenter;
}

void TsoSegmenter::take_varying_fields() noexcept {
  const std::span header = std::span(header_).first(header_size());
  const std::span ip = header.first(layout_.transport).subspan(layout_.network);
  if (layout_.has(Layer::ipv4)) {
    first_id_ = load16(&ip[ipv4::id]);
    store16(&ip[ipv4::id], 0);
    store16(&ip[ipv4::length], 0);
    if (fill_checksums_) store16(&ip[ipv4::checksum], 0);
    ip_sum_.add(ip);
  }
  const std::span segment = header.subspan(layout_.transport);
  first_sequence_ = load32(&segment[tcp::sequence]);
  store32(&segment[tcp::sequence], 0);
  tcp_flags_ = std::exchange(segment[tcp::flags], {});
  if (fill_checksums_) store16(&segment[tcp::checksum], 0);
  tcp_sum_ = pseudo_header_sum(header, layout_).add(segment);
}

void TsoSegmenter::finish_frame(std::span<std::byte> frame, std::size_t payload_offset,
                                bool last) const noexcept {
  InternetSum sum = tcp_sum_;
  if (fill_checksums_) sum.add(frame.subspan(header_size()));
  write_header(frame, sum, payload_offset, last);
}

void TsoSegmenter::write_frame(std::span<std::byte> frame, const std::byte* payload,
                               std::size_t payload_offset, bool last) const noexcept {
  InternetSum sum = tcp_sum_;
  sum.add_and_copy({payload, frame.size() - header_size()}, frame.data() + header_size());
  write_header(frame, sum, payload_offset, last);
}

void TsoSegmenter::write_header(std::span<std::byte> frame, InternetSum tcp_sum, std::size_t payload_offset,
                                bool last) const noexcept {
  std::memcpy(frame.data(), header_.data(), header_size());

  std::byte* ip = &frame[layout_.network];
  const std::uint16_t packet_size = frame.size() - layout_.network;
  if (layout_.has(Layer::ipv4)) {
    const std::uint16_t id = first_id_ + payload_offset / mss_;
    store16(ip + ipv4::length, packet_size);
    store16(ip + ipv4::id, id);
    if (fill_checksums_)
      store16(ip + ipv4::checksum, InternetSum(ip_sum_).add(packet_size).add(id).checksum());
  } else {
    store16(ip + ipv6::length, packet_size - ipv6::size);
  }

  std::byte* segment = &frame[layout_.transport];
  const std::uint32_t sequence = first_sequence_ + payload_offset;
  std::byte flags = tcp_flags_;
  if (payload_offset != 0) flags &= ~tcp::cwr;
  if (!last) flags &= ~(tcp::fin | tcp::psh);
  store32(segment + tcp::sequence, sequence);
  segment[tcp::flags] = flags;
  tcp_sum.add(frame.size() - layout_.transport).add(sequence).add(std::to_integer<std::uint32_t>(flags));
  if (fill_checksums_) store16(segment + tcp::checksum, tcp_sum.checksum());
}

}  // namespace verbsmith::soft
