// The addresses of a packet, and the 40 bytes that tell them to a datagram's receiver.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace verbsmith::soft {

inline constexpr std::uint32_t flow_label_mask = 0xfffff;
inline constexpr std::uint32_t route_header_size = sizeof(ibv_grh);

struct alignas(8) Route {
  ibv_gid source;
  ibv_gid destination;
  std::uint32_t flow_label;
  std::uint16_t source_lid;
  std::uint16_t destination_lid;
  std::uint8_t traffic_class;
  std::uint8_t hop_limit;
  std::uint8_t service_level;
  bool global;
  bool ethernet;
  bool is_roce_v1 : 1;  ///< on Ethernet, but with InfiniBand's GRH
  bool is_foreign : 1;  ///< this host lacks the destination
  bool is_dead : 1;     ///< its port is down for good
};

/// InfiniBand's GRH, or RoCE v2's IP header; IPv4's takes the last 20 bytes.
void write_route_header(std::span<std::byte, route_header_size> to, const Route& route,
                        std::uint32_t payload_length) noexcept;

/// The route as the sender saw it. Refuses bytes that are no route header.
Route read_route_header(const ibv_grh& header, bool ethernet);

}  // namespace verbsmith::soft
