#include "soft/wire/ethernet/headers.hpp"

#include <endian.h>
#include <infiniband/verbs.h>
#include <net/ethernet.h>
#include <netinet/in.h>

#include <cstring>

#include "soft/wire/ethernet/byte_order.hpp"

namespace verbsmith::soft {
namespace {

using namespace wire;
using Frame = std::span<const std::byte>;

constexpr std::size_t vlan_size = 4;

bool is_vlan(std::uint16_t ether_type) { return ether_type == ETH_P_8021Q || ether_type == ETH_P_8021AD; }

/// Returns whether a transport header can follow, as does `find_ipv6`.
bool find_ipv4(Frame frame, FrameLayout& layout) {
  const Frame ip = frame.subspan(layout.network);
  if (ip.size() < ipv4::minimum_size || load8(ip.data()) >> 4U != 4) return false;
  const std::size_t size = (load8(ip.data()) & 15U) * 4;
  if (size < ipv4::minimum_size || size > ip.size()) return false;
  layout.layers |= Layer::ipv4;
  layout.protocol = load8(&ip[ipv4::protocol]);
  layout.transport = layout.network + size;
  constexpr std::uint16_t more_fragments_and_offset = 0x3fff;
  return (load16(&ip[ipv4::fragment]) & more_fragments_and_offset) == 0;
}

bool find_ipv6(Frame frame, FrameLayout& layout) {
  const Frame ip = frame.subspan(layout.network);
  if (ip.size() < ipv6::size || load8(ip.data()) >> 4U != 6) return false;
  layout.layers |= Layer::ipv6;
  layout.protocol = load8(&ip[ipv6::next_header]);
  layout.transport = layout.network + ipv6::size;
  // Options change nothing for the transport. A routing header would change its checksum, so it ends the
  // search.
  while (layout.protocol == IPPROTO_HOPOPTS || layout.protocol == IPPROTO_DSTOPTS) {
    const Frame options = frame.subspan(layout.transport);
    if (options.size() < 2) return false;
    const std::size_t size = (load8(&options[1]) + 1) * 8;
    if (size > options.size()) return false;
    layout.protocol = load8(options.data());
    layout.transport += size;
  }
  return true;
}

void find_transport(Frame frame, FrameLayout& layout) {
  const Frame segment = frame.subspan(layout.transport);
  if (layout.protocol == IPPROTO_UDP && segment.size() >= udp::size) {
    layout.layers |= Layer::udp;
    layout.payload = layout.transport + udp::size;
  } else if (layout.protocol == IPPROTO_TCP && segment.size() >= tcp::minimum_size) {
    const std::size_t size = (load8(&segment[tcp::data_offset]) >> 4U) * 4;
    if (size < tcp::minimum_size || size > segment.size()) return;
    layout.layers |= Layer::tcp;
    layout.payload = layout.transport + size;
  }
}

void read_ipv4(const std::byte* ip, FrameFields& fields) {
  std::memcpy(fields.source_ip.data(), ip + ipv4::source, sizeof(in_addr));
  std::memcpy(fields.destination_ip.data(), ip + ipv4::destination, sizeof(in_addr));
  fields.traffic_class = load8(ip + ipv4::tos);
  fields.hop_limit = load8(ip + ipv4::ttl);
  fields.ipv4_flags = load8(ip + ipv4::fragment) >> 5U;
}

void read_ipv6(const std::byte* ip, FrameFields& fields) {
  std::memcpy(fields.source_ip.data(), ip + ipv6::source, sizeof(in6_addr));
  std::memcpy(fields.destination_ip.data(), ip + ipv6::destination, sizeof(in6_addr));
  fields.traffic_class = load32(ip) >> 20U;
  fields.flow_label = htobe32(load32(ip) & 0xfffffU);
  fields.hop_limit = load8(ip + ipv6::hop_limit);
}

/// Each set bit of the input adds the 32 bits of the key that start at its position.
class Toeplitz {
 public:
  explicit Toeplitz(std::span<const std::uint8_t, 40> key) : next_(key.data() + 4) {
    window_ = load32(std::as_bytes(key).data());
  }

  /// The key lasts for 36 bytes in all: two IPv6 addresses and two ports.
  void add(const void* input, std::size_t size) {
    for (const std::uint8_t byte : std::span(static_cast<const std::uint8_t*>(input), size)) {
      window_ = window_ << 8U | *next_++;
      for (unsigned bit = 0; bit < 8; ++bit) {
        if ((byte >> bit & 1U) != 0) hash_ ^= static_cast<std::uint32_t>(window_ >> (bit + 1));
      }
    }
  }

  [[nodiscard]] std::uint32_t hash() const { return hash_; }

 private:
  const std::uint8_t* next_;
  std::uint64_t window_ = 0;
  std::uint32_t hash_ = 0;
};

}  // namespace

FrameLayout frame_layout(Frame frame) noexcept {
  FrameLayout layout;
  if (frame.size() < ETH_HLEN) return layout;
  layout.layers = Layer::ethernet;
  layout.network = ETH_HLEN;
  const auto ether_type = [&] { return load16(&frame[layout.network - 2]); };
  while (is_vlan(ether_type()) && layout.network + vlan_size <= frame.size()) {
    layout.layers |= Layer::vlan;
    layout.network += vlan_size;
  }
  if ((ether_type() == ETH_P_IP && find_ipv4(frame, layout)) ||
      (ether_type() == ETH_P_IPV6 && find_ipv6(frame, layout))) {
    find_transport(frame, layout);
  }
  return layout;
}

FrameFields parse_frame(Frame frame) noexcept {
  const FrameLayout layout = frame_layout(frame);
  FrameFields fields{.protocol = layout.protocol, .layers = layout.layers};
  if (!layout.has(Layer::ethernet)) return fields;
  std::memcpy(fields.destination_mac.data(), frame.data(), ETH_ALEN);
  std::memcpy(fields.source_mac.data(), &frame[ETH_ALEN], ETH_ALEN);
  std::memcpy(&fields.ether_type, &frame[layout.network - 2], 2);
  if (layout.has(Layer::vlan)) std::memcpy(&fields.vlan_tag, &frame[ETH_HLEN], 2);
  if (layout.has(Layer::ipv4)) read_ipv4(&frame[layout.network], fields);
  if (layout.has(Layer::ipv6)) read_ipv6(&frame[layout.network], fields);
  if (layout.has(Layer::tcp | Layer::udp)) {
    std::memcpy(&fields.source_port, &frame[layout.transport], 2);
    std::memcpy(&fields.destination_port, &frame[layout.transport + 2], 2);
  }
  return fields;
}

std::uint32_t rss_hash(const FrameFields& frame, std::uint64_t fields_mask,
                       std::span<const std::uint8_t, 40> key) noexcept {
  Toeplitz hash(key);
  const auto add = [&](ibv_rx_hash_fields field, const void* bytes, std::size_t size) {
    if ((fields_mask & field) != 0) hash.add(bytes, size);
  };
  if ((frame.layers & Layer::ipv4) != 0) {
    add(IBV_RX_HASH_SRC_IPV4, frame.source_ip.data(), sizeof(in_addr));
    add(IBV_RX_HASH_DST_IPV4, frame.destination_ip.data(), sizeof(in_addr));
  } else if ((frame.layers & Layer::ipv6) != 0) {
    add(IBV_RX_HASH_SRC_IPV6, frame.source_ip.data(), sizeof(in6_addr));
    add(IBV_RX_HASH_DST_IPV6, frame.destination_ip.data(), sizeof(in6_addr));
  }
  if ((frame.layers & Layer::tcp) != 0) {
    add(IBV_RX_HASH_SRC_PORT_TCP, &frame.source_port, 2);
    add(IBV_RX_HASH_DST_PORT_TCP, &frame.destination_port, 2);
  } else if ((frame.layers & Layer::udp) != 0) {
    add(IBV_RX_HASH_SRC_PORT_UDP, &frame.source_port, 2);
    add(IBV_RX_HASH_DST_PORT_UDP, &frame.destination_port, 2);
  }
  return hash.hash();
}

}  // namespace verbsmith::soft
