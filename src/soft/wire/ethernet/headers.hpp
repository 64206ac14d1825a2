// Finds the headers of an Ethernet frame, and the fields by which frames are steered.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace verbsmith::soft {

/// Bits for the headers that a frame holds in full.
struct Layer {
  static constexpr std::uint8_t ethernet = 1, vlan = 2, ipv4 = 4, ipv6 = 8, tcp = 16, udp = 32;
};

/// Where the headers lie. An offset counts from the start of the frame, and is good only if its layer is
/// there. A fragment of an IP packet has no TCP or UDP layer.
struct FrameLayout {
  std::uint8_t layers = 0;
  std::uint8_t protocol = 0;  ///< Of IPv4, or what follows IPv6's extension headers.
  std::size_t network = 0;
  std::size_t transport = 0;  ///< Good with either IP layer.
  std::size_t payload = 0;    ///< Good with TCP or UDP.

  [[nodiscard]] bool has(std::uint8_t any_of) const noexcept { return (layers & any_of) != 0; }
};

/// Ignores the length fields of IP and UDP, as steering hardware does, and as a TSO header needs.
FrameLayout frame_layout(std::span<const std::byte> frame) noexcept;

/// In the byte order of the wire, and zero where the frame lacks the layer.
struct FrameFields {
  std::array<std::uint8_t, 6> destination_mac{};
  std::array<std::uint8_t, 6> source_mac{};
  std::uint16_t ether_type = 0;              ///< The one behind any VLAN tags.
  std::uint16_t vlan_tag = 0;                ///< The outermost.
  std::array<std::uint8_t, 16> source_ip{};  ///< IPv4 uses the first four bytes.
  std::array<std::uint8_t, 16> destination_ip{};
  std::uint32_t flow_label = 0;
  std::uint16_t source_port = 0;
  std::uint16_t destination_port = 0;
  std::uint8_t protocol = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 0;
  std::uint8_t ipv4_flags = 0;
  std::uint8_t layers = 0;
  std::array<std::uint8_t, 3> reserved{};  ///< Rules compare whole words, so there must be no padding.
};

FrameFields parse_frame(std::span<const std::byte> frame) noexcept;

/// The Toeplitz hash of those of the `ibv_rx_hash_fields` that the frame has.
std::uint32_t rss_hash(const FrameFields& frame, std::uint64_t fields_mask,
                       std::span<const std::uint8_t, 40> key) noexcept;

}  // namespace verbsmith::soft
