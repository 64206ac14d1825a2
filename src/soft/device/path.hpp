// Where a QP or an address handle leads, and the 40 bytes that tell a datagram's receiver so.
#pragma once

#include <span>

#include "soft/device/device.hpp"

namespace verbsmith::soft {

struct Path {
  ibv_gid source;
  ibv_gid destination;
  std::uint32_t flow_label;
  std::uint16_t source_lid;
  std::uint8_t traffic_class;
  std::uint8_t hop_limit;
  std::uint8_t service_level;
  bool global;
  bool ethernet;
};

/// Refuses an address that is malformed, or that is not on this host.
Path resolve_path(Device& device, const ibv_ah_attr& address);

inline constexpr std::uint32_t route_header_size = sizeof(ibv_grh);

/// InfiniBand's GRH, or RoCE v2's IP header; IPv4's takes the last 20 bytes.
void write_route_header(std::span<std::byte, route_header_size> to, const Path& path,
                        std::uint32_t payload_length) noexcept;

/// The address that answers a received datagram.
ibv_ah_attr reply_address(Device& device, std::uint8_t port_number, const ibv_wc& completion,
                          const ibv_grh* header);

}  // namespace verbsmith::soft
