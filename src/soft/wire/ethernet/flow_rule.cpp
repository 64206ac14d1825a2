#include "soft/wire/ethernet/flow_rule.hpp"

#include <bit>
#include <cstring>
#include <type_traits>

#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

static_assert(std::has_unique_object_representations_v<FlowRule>, "a rule is compared and sent as bytes");

void copy_filter(const ibv_flow_eth_filter& filter, FrameFields& fields) {
  fields.destination_mac = std::to_array(filter.dst_mac);
  fields.source_mac = std::to_array(filter.src_mac);
  fields.ether_type = filter.ether_type;
  fields.vlan_tag = filter.vlan_tag;
}

void copy_filter(const ibv_flow_ipv4_filter& filter, FrameFields& fields) {
  std::memcpy(fields.source_ip.data(), &filter.src_ip, sizeof filter.src_ip);
  std::memcpy(fields.destination_ip.data(), &filter.dst_ip, sizeof filter.dst_ip);
}

void copy_filter(const ibv_flow_ipv4_ext_filter& filter, FrameFields& fields) {
  copy_filter(ibv_flow_ipv4_filter{filter.src_ip, filter.dst_ip}, fields);
  fields.protocol = filter.proto;
  fields.traffic_class = filter.tos;
  fields.hop_limit = filter.ttl;
  fields.ipv4_flags = filter.flags;
}

void copy_filter(const ibv_flow_ipv6_filter& filter, FrameFields& fields) {
  fields.source_ip = std::to_array(filter.src_ip);
  fields.destination_ip = std::to_array(filter.dst_ip);
  fields.flow_label = filter.flow_label;
  fields.protocol = filter.next_hdr;
  fields.traffic_class = filter.traffic_class;
  fields.hop_limit = filter.hop_limit;
}

void copy_filter(const ibv_flow_tcp_udp_filter& filter, FrameFields& fields) {
  fields.source_port = filter.src_port;
  fields.destination_port = filter.dst_port;
}

/// Adds the packed specifications to a rule, one after another.
class SpecReader {
 public:
  SpecReader(const ibv_flow_attr& attributes, FlowRule& rule)
      : next_(reinterpret_cast<const std::byte*>(&attributes + 1)), rule_(rule) {}

  void read_next() {
    constexpr std::uint8_t network = Layer::ipv4 | Layer::ipv6;
    constexpr std::uint8_t transport = Layer::tcp | Layer::udp;
    std::memcpy(&header_, next_, sizeof header_);
    switch (header_.type) {
      case IBV_FLOW_SPEC_ETH: read<ibv_flow_spec_eth>(Layer::ethernet, Layer::ethernet); break;
      case IBV_FLOW_SPEC_IPV4: read<ibv_flow_spec_ipv4>(Layer::ipv4, network); break;
      case IBV_FLOW_SPEC_IPV4_EXT: read<ibv_flow_spec_ipv4_ext>(Layer::ipv4, network); break;
      case IBV_FLOW_SPEC_IPV6: read<ibv_flow_spec_ipv6>(Layer::ipv6, network); break;
      case IBV_FLOW_SPEC_TCP: read<ibv_flow_spec_tcp_udp>(Layer::tcp, transport); break;
      case IBV_FLOW_SPEC_UDP: read<ibv_flow_spec_tcp_udp>(Layer::udp, transport); break;
      default:
        refuse(
            EOPNOTSUPP,
            "flow specification {} has the type {:#x}; the soft device steers by Ethernet, IPv4, IPv6, TCP "
            "and UDP only, with no tunnels or actions",
            index_, header_.type);
    }
    next_ += header_.size;
    ++index_;
  }

 private:
  template <typename Spec>
  void read(std::uint8_t layer, std::uint8_t alternatives) {
    if (header_.size < sizeof(Spec)) {
      refuse(EINVAL, "flow specification {} has the size {}, but its type needs {}", index_, header_.size,
             sizeof(Spec));
    }
    if ((rule_.mask.layers & alternatives) != 0) {
      refuse(EINVAL, "flow specification {} is for the same layer as an earlier one", index_);
    }
    Spec spec;
    std::memcpy(&spec, next_, sizeof spec);
    copy_filter(spec.val, rule_.value);
    copy_filter(spec.mask, rule_.mask);
    rule_.mask.layers |= layer;
  }

  struct {
    std::uint32_t type;
    std::uint16_t size;
  } header_{};
  const std::byte* next_;
  FlowRule& rule_;
  unsigned index_ = 0;
};

void check_kind(const FlowRule& rule) {
  if (rule.type > IBV_FLOW_ATTR_SNIFFER) refuse(EINVAL, "{} is no type of flow rule", rule.type);
  if ((rule.flags & IBV_FLOW_ATTR_FLAGS_EGRESS) != 0)
    refuse(EOPNOTSUPP, "the soft device has no egress flow rules");
  if ((rule.flags & ~IBV_FLOW_ATTR_FLAGS_DONT_TRAP) != 0)
    refuse(EINVAL, "the flow flags {:#x} hold unknown bits", rule.flags);
  if (rule.flags != 0 && (rule.type == IBV_FLOW_ATTR_ALL_DEFAULT || rule.type == IBV_FLOW_ATTR_MC_DEFAULT)) {
    refuse(EINVAL, "a default flow rule comes last, so it cannot have IBV_FLOW_ATTR_FLAGS_DONT_TRAP");
  }
}

}  // namespace

FlowRule parse_flow(const ibv_flow_attr& attributes) {
  if (attributes.comp_mask != 0)
    refuse(EINVAL, "a flow's comp_mask must be 0, not {:#x}", attributes.comp_mask);
  FlowRule rule{.type = attributes.type,
                .flags = attributes.flags,
                .priority = attributes.priority,
                .port = attributes.port};
  check_kind(rule);
  if (rule.type == IBV_FLOW_ATTR_MC_DEFAULT) rule.value.destination_mac[0] = rule.mask.destination_mac[0] = 1;
  if (rule.type != IBV_FLOW_ATTR_NORMAL) return rule;

  SpecReader reader(attributes, rule);
  for (unsigned count = 0; count < attributes.num_of_specs; ++count) reader.read_next();
  // Otherwise a rule for VLAN 0 would take untagged frames too.
  if (rule.mask.vlan_tag != 0) rule.mask.layers |= Layer::vlan;
  rule.value.layers = rule.mask.layers;
  return rule;
}

bool matches(const FlowRule& rule, const FrameFields& frame) noexcept {
  using Words = std::array<std::uint64_t, sizeof(FrameFields) / sizeof(std::uint64_t)>;
  const auto have = std::bit_cast<Words>(frame);
  const auto want = std::bit_cast<Words>(rule.value);
  const auto mask = std::bit_cast<Words>(rule.mask);
  std::uint64_t difference = 0;
  for (std::size_t word = 0; word < have.size(); ++word) difference |= (have[word] ^ want[word]) & mask[word];
  return difference == 0;
}

}  // namespace verbsmith::soft
