#include "soft/wire/roce_frame.hpp"

#include <net/ethernet.h>
#include <netinet/ip.h>

#include <algorithm>

#include "soft/wire/ethernet/byte_order.hpp"
#include "soft/wire/ethernet/checksum.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::soft {
namespace {

using namespace wire;

constexpr std::uint16_t roce_udp_port = 4791;
constexpr std::size_t crc_size = 4;

constexpr auto crc_table = [] {
  constexpr std::uint32_t polynomial = 0xedb88320;
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t index = 0; index < table.size(); ++index) {
    std::uint32_t crc = index;
    for (int bit = 0; bit < 8; ++bit) crc = (crc & 1U) != 0 ? crc >> 1U ^ polynomial : crc >> 1U;
    table[index] = crc;
  }
  return table;
}();

std::uint32_t add_to_crc(std::uint32_t crc, Bytes bytes) {
  for (const std::byte byte : bytes)
    crc = crc_table[(crc ^ std::to_integer<unsigned>(byte)) & 0xffU] ^ crc >> 8U;
  return crc;
}

/// A locally administered address for each process.
std::uint64_t mac_of(std::uint32_t qp_number) { return 0x02'00'00'00'00'00 | slot_of(qp_number); }

std::uint64_t group_mac(const ibv_gid& group) {
  const std::uint32_t end = load32(reinterpret_cast<const std::byte*>(&group.raw[12]));
  return is_ipv4(group) ? 0x01'00'5e'00'00'00 | (end & 0x7fffffU) : 0x33'33'00'00'00'00 | end;
}

}  // namespace

void RoceFrame::put(std::uint64_t value, unsigned size) {
  while (size-- > 0) bytes_.push_back(static_cast<std::byte>(value >> (8 * size)));
}

void RoceFrame::begin(const Route& route, std::uint32_t source_qp, std::uint32_t destination_qp) {
  bytes_.clear();
  is_ipv4_ = is_ipv4(route.source);
  put(destination_qp == multicast_qp ? group_mac(route.destination) : mac_of(destination_qp), ETH_ALEN);
  put(mac_of(source_qp), ETH_ALEN);
  put(is_ipv4_ ? ETH_P_IP : ETH_P_IPV6, 2);
  if (is_ipv4_) {
    put(0x4500U | route.traffic_class, 2);
    put(IP_DF, 6);  // behind the length and the id
    put(route.hop_limit, 1);
    put(IPPROTO_UDP << 16U, 3);
  } else {
    put(6U << 28U | unsigned{route.traffic_class} << 20U | route.flow_label, 4);
    put(IPPROTO_UDP << 8U | route.hop_limit, 4);
  }
  for (const ibv_gid* gid : {&route.source, &route.destination})
    put(std::as_bytes(std::span(gid->raw)).last(is_ipv4_ ? 4 : 16));

  udp_offset_ = bytes_.size();
  put(0xc000U | (source_qp ^ destination_qp), 2);  // one port for both directions of a connection
  put(roce_udp_port, 2);
  put(0, 4);
}

// The CRC takes as all ones the fields that routers may change, and InfiniBand's local route header too.
std::uint32_t RoceFrame::invariant_crc() const {
  constexpr std::size_t local_route_size = 8;
  constexpr std::size_t congestion_marks = udp::size + 4;
  const Bytes packet = Bytes(bytes_).subspan(ETH_HLEN);
  const std::size_t ip_size = udp_offset_ - ETH_HLEN;
  const std::size_t head_size = ip_size + congestion_marks + 1;

  std::array<std::byte, local_route_size + ipv6::size + congestion_marks + 1> masked{};
  masked.fill(std::byte{0xff});
  std::byte* ip = &masked[local_route_size];
  std::ranges::copy(packet.first(head_size - 1), ip);
  if (is_ipv4_) {
    ip[ipv4::tos] = ip[ipv4::ttl] = std::byte{0xff};
    store16(ip + ipv4::checksum, 0xffff);
  } else {
    store32(ip, 0x6fffffff);
    ip[ipv6::hop_limit] = std::byte{0xff};
  }
  store16(ip + ip_size + udp::checksum, 0xffff);
  const std::uint32_t crc = add_to_crc(~0U, std::span(masked).first(local_route_size + head_size));
  return ~add_to_crc(crc, packet.subspan(head_size));
}

Bytes RoceFrame::finish() {
  const std::size_t end = bytes_.size() + crc_size;
  store16(&bytes_[udp_offset_ + udp::length], end - udp_offset_);
  if (is_ipv4_) {
    store16(&bytes_[ETH_HLEN + ipv4::length], end - ETH_HLEN);
  } else {
    store16(&bytes_[ETH_HLEN + ipv6::length], end - udp_offset_);
  }
  put(__builtin_bswap32(invariant_crc()), crc_size);  // lowest byte first, like Ethernet's
  fill_checksums(bytes_);
  return bytes_;
}

}  // namespace verbsmith::soft
