// TCP segmentation: the header of each frame that a large send is cut into.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "soft/wire/ethernet/headers.hpp"
#include "soft/wire/ethernet/internet_sum.hpp"

namespace verbsmith::soft {

class TsoSegmenter {
 public:
  static constexpr std::size_t max_header_size = 2048;

  /// Copies `header`: Ethernet, any VLAN tags, IPv4 or IPv6, and TCP with its options. Empty if it is cut
  /// short, is not TCP, goes on past the TCP options or `max_header_size`, or if `mss` is 0.
  static std::optional<TsoSegmenter> parse(std::span<const std::byte> header, std::uint16_t mss,
                                           bool fill_checksums) noexcept;

  [[nodiscard]] std::size_t header_size() const noexcept { return layout_.payload; }

  /// Writes the header in front of the payload, which the caller has put at `frame[header_size()]` and on.
  /// `payload_offset`, a multiple of the MSS, is where that payload starts in the whole send. The frame must
  /// be under 64 KiB, so that IP can state its length.
  void finish_frame(std::span<std::byte> frame, std::size_t payload_offset, bool last) const noexcept;

  /// The same, but it also puts the payload there, reading it only once for the copy and the checksum.
  void write_frame(std::span<std::byte> frame, const std::byte* payload, std::size_t payload_offset,
                   bool last) const noexcept;

 private:
  TsoSegmenter() = default;

  void take_varying_fields() noexcept;
  /// `tcp_sum` is `tcp_sum_` with the payload added.
  void write_header(std::span<std::byte> frame, InternetSum tcp_sum, std::size_t payload_offset,
                    bool last) const noexcept;

  std::array<std::byte, max_header_size> header_{};
  FrameLayout layout_;
  // The fields that vary from frame to frame are zero in `header_`, so these sums hold for all frames.
  InternetSum ip_sum_;
  InternetSum tcp_sum_;
  std::uint32_t first_sequence_ = 0;
  std::uint16_t first_id_ = 0;
  std::byte tcp_flags_{};
  std::uint16_t mss_ = 0;
  bool fill_checksums_ = false;
};

}  // namespace verbsmith::soft
