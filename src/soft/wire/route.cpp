#include "soft/wire/route.hpp"

#include <arpa/inet.h>
#include <netinet/ip.h>

#include <array>

#include "soft/refusal.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint8_t next_is_infiniband = 0x1b;
constexpr std::uint32_t transport_overhead = 12 + 8 + 4;  // the base and datagram headers, and the ICRC
constexpr std::uint32_t udp_header_size = 8;
constexpr std::size_t ipv4_header_offset = route_header_size - sizeof(iphdr);

std::uint16_t checksum(const iphdr& header) noexcept {
  std::array<std::uint16_t, sizeof header / 2> words{};
  std::memcpy(words.data(), &header, sizeof header);
  std::uint32_t sum = 0;
  for (const auto word : words) sum += word;
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(~sum);
}

}  // namespace

void write_route_header(std::span<std::byte, route_header_size> to, const Route& route,
                        std::uint32_t payload_length) noexcept {
  const bool is_over_udp = route.ethernet && !route.is_roce_v1;
  const std::uint32_t length =
      ((payload_length + 3) & ~3U) + transport_overhead + (is_over_udp ? udp_header_size : 0);
  if (is_over_udp && is_ipv4(route.source)) {
    iphdr header{.ihl = sizeof header / 4,
                 .version = 4,
                 .tos = route.traffic_class,
                 .tot_len = htons(length + sizeof header),
                 .frag_off = htons(IP_DF),
                 .ttl = route.hop_limit,
                 .protocol = IPPROTO_UDP};
    std::memcpy(&header.saddr, &route.source.raw[12], sizeof header.saddr);
    std::memcpy(&header.daddr, &route.destination.raw[12], sizeof header.daddr);
    header.check = checksum(header);
    std::memset(to.data(), 0, ipv4_header_offset);
    std::memcpy(&to[ipv4_header_offset], &header, sizeof header);
    return;
  }
  const ibv_grh header{
      .version_tclass_flow = htonl(6U << 28 | std::uint32_t{route.traffic_class} << 20 | route.flow_label),
      .paylen = htons(length),
      .next_hdr = is_over_udp ? std::uint8_t{IPPROTO_UDP} : next_is_infiniband,
      .hop_limit = route.hop_limit,
      .sgid = route.source,
      .dgid = route.destination};
  std::memcpy(to.data(), &header, sizeof header);
}

Route read_route_header(const ibv_grh& header, bool ethernet) {
  iphdr ipv4{};
  std::memcpy(&ipv4, reinterpret_cast<const std::byte*>(&header) + ipv4_header_offset, sizeof ipv4);
  const std::uint32_t first_word = ntohl(header.version_tclass_flow);
  if (ethernet && first_word >> 28 != 6 && ipv4.version == 4) {
    return {.source = ipv4_gid(&ipv4.saddr),
            .destination = ipv4_gid(&ipv4.daddr),
            .traffic_class = ipv4.tos,
            .hop_limit = ipv4.ttl};
  }
  if (first_word >> 28 != 6) refuse(EPROTONOSUPPORT, "the 40 bytes given are not a route header");
  return {.source = header.sgid,
          .destination = header.dgid,
          .flow_label = first_word & flow_label_mask,
          .traffic_class = static_cast<std::uint8_t>(first_word >> 20),
          .hop_limit = header.hop_limit,
          .is_roce_v1 = ethernet && header.next_hdr == next_is_infiniband};
}

}  // namespace verbsmith::soft
