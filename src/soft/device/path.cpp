#include "soft/device/path.hpp"

#include <arpa/inet.h>
#include <netinet/ip.h>

#include <algorithm>

#include "rules/rules.hpp"
#include "soft/device/gid.hpp"
#include "soft/device/route_header.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint32_t flow_label_mask = 0xfffff;
constexpr std::uint16_t first_multicast_lid = 0xc000;
constexpr std::uint8_t next_is_infiniband = 0x1b;
constexpr std::uint32_t transport_overhead = 12 + 8 + 4;  // the base and datagram headers, and the ICRC
constexpr std::uint32_t udp_header_size = 8;
constexpr std::size_t ipv4_header_offset = route_header_size - sizeof(iphdr);

bool lists(const std::vector<ibv_gid_entry>& entries, const ibv_gid& gid) {
  return std::ranges::any_of(entries, [&](const auto& entry) { return same_gid(entry.gid, gid); });
}

template <typename Test>
bool any_port(Test test) {
  return std::ranges::any_of(devices(),
                             [&](const Device& device) { return std::ranges::any_of(device.ports, test); });
}

void check_roce_destination(const Path& path) {
  if (is_multicast(path.destination)) return;
  // The host may have gained an address since the GID tables were filled.
  if (!is_ipv4_loopback(path.destination) &&
      !any_port([&](const Port& port) { return lists(port.gids, path.destination); }) &&
      !lists(host_gids(), path.destination)) {
    refuse(EHOSTUNREACH, "GID {} is not an address of this host, and the soft device reaches no other host",
           gid_text(path.destination));
  }
  if (is_ipv4(path.source) != is_ipv4(path.destination)) {
    refuse(EINVAL, "the source GID {} and the destination GID {} are of different IP versions",
           gid_text(path.source), gid_text(path.destination));
  }
}

void check_lid(std::uint16_t lid) {
  if (lid >= first_multicast_lid) return;
  if (!any_port([&](const Port& port) { return !port.is_ethernet() && port.attributes.lid == lid; })) {
    refuse(EHOSTUNREACH, "no port of this host has LID {}, and the soft device reaches no other host", lid);
  }
}

std::uint16_t checksum(const iphdr& header) noexcept {
  std::array<std::uint16_t, sizeof header / 2> words{};
  std::memcpy(words.data(), &header, sizeof header);
  std::uint32_t sum = 0;
  for (const auto word : words) sum += word;
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(~sum);
}

std::uint8_t index_answering_for(const Port& port, const ibv_gid& gid) {
  auto entry = std::ranges::find_if(port.gids, [&](const auto& own) { return same_gid(own.gid, gid); });
  if (entry == port.gids.end() && (is_multicast(gid) || is_ipv4_loopback(gid))) {
    entry =
        std::ranges::find_if(port.gids, [&](const auto& own) { return is_ipv4(own.gid) == is_ipv4(gid); });
  }
  if (entry == port.gids.end()) refuse(ENOENT, "the datagram went to {}, not to this port", gid_text(gid));
  return static_cast<std::uint8_t>(entry->gid_index);
}

}  // namespace

Path resolve_path(Device& device, const ibv_ah_attr& address) {
  const Port& port = device.port(address.port_num);
  refuse_if(rules::address_fault(address, device.limits(), port.attributes));
  Path path{.source_lid = port.attributes.lid,
            .service_level = static_cast<std::uint8_t>(address.sl & 0xf),
            .global = address.is_global != 0,
            .ethernet = port.is_ethernet()};
  if (path.global) {
    if (address.grh.sgid_index >= port.gids.size()) {
      refuse(ENODATA, "GID slot {} of {} is empty: slots 0 to {} are filled", address.grh.sgid_index,
             device.profile.name, port.gids.size() - 1);
    }
    path.source = port.gids[address.grh.sgid_index].gid;
    path.destination = address.grh.dgid;
    path.flow_label = address.grh.flow_label & flow_label_mask;
    path.traffic_class = address.grh.traffic_class;
    path.hop_limit = address.grh.hop_limit;
  }
  if (path.ethernet) {
    check_roce_destination(path);
  } else {
    check_lid(address.dlid);
  }
  return path;
}

void write_route_header(std::span<std::byte, route_header_size> to, const Path& path,
                        std::uint32_t payload_length) noexcept {
  const std::uint32_t length =
      ((payload_length + 3) & ~3U) + transport_overhead + (path.ethernet ? udp_header_size : 0);
  if (path.ethernet && is_ipv4(path.source)) {
    iphdr header{.ihl = sizeof header / 4,
                 .version = 4,
                 .tos = path.traffic_class,
                 .tot_len = htons(length + sizeof header),
                 .frag_off = htons(IP_DF),
                 .ttl = path.hop_limit,
                 .protocol = IPPROTO_UDP};
    std::memcpy(&header.saddr, &path.source.raw[12], sizeof header.saddr);
    std::memcpy(&header.daddr, &path.destination.raw[12], sizeof header.daddr);
    header.check = checksum(header);
    std::memset(to.data(), 0, ipv4_header_offset);
    std::memcpy(&to[ipv4_header_offset], &header, sizeof header);
    return;
  }
  const ibv_grh header{
      .version_tclass_flow = htonl(6U << 28 | std::uint32_t{path.traffic_class} << 20 | path.flow_label),
      .paylen = htons(length),
      .next_hdr = path.ethernet ? std::uint8_t{IPPROTO_UDP} : next_is_infiniband,
      .hop_limit = path.hop_limit,
      .sgid = path.source,
      .dgid = path.destination};
  std::memcpy(to.data(), &header, sizeof header);
}

Path read_route_header(const ibv_grh& header, bool ethernet) {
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
          .hop_limit = header.hop_limit};
}

ibv_ah_attr reply_address(Device& device, std::uint8_t port_number, const ibv_wc& completion,
                          const ibv_grh* header) {
  const Port& port = device.port(port_number);
  ibv_ah_attr address{.dlid = completion.slid,
                      .sl = completion.sl,
                      .src_path_bits = completion.dlid_path_bits,
                      .port_num = port_number};
  if ((completion.wc_flags & IBV_WC_GRH) == 0) return address;
  if (header == nullptr) refuse(EINVAL, "the completion has IBV_WC_GRH, but no route header was given");
  ibv_grh aligned{};  // it lies wherever the receive put it
  std::memcpy(&aligned, static_cast<const void*>(header), sizeof aligned);
  const Path route = read_route_header(aligned, port.is_ethernet());
  address.is_global = 1;
  address.grh = {.dgid = route.source,
                 .flow_label = route.flow_label,
                 .sgid_index = index_answering_for(port, route.destination),
                 .hop_limit = 0xff,
                 .traffic_class = route.traffic_class};
  return address;
}

}  // namespace verbsmith::soft
