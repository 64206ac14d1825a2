// The fields of flow rules.
#include "verbsmith/flow.hpp"
#include "print/field_list.hpp"

namespace verbsmith {

using namespace detail;
using support::format;

namespace {

template <typename Value>
std::string in_hex(const Value& value) {
  std::string digits;
  for (const std::byte byte : std::as_bytes(std::span(&value, 1))) {
    digits += format("{:02x}", std::to_integer<unsigned>(byte));
  }
  return digits;
}

/// Lists the fields of a flow spec that its mask does not leave open, as "value/mask" in the wire's order.
template <typename Spec>
struct Matches {
  template <typename Filter, typename Value>
  Matches& add(const char* name, Value Filter::* field) {
    const std::string mask = in_hex(spec.mask.*field);
    if (mask.find_first_not_of('0') == std::string::npos) return *this;
    list.add(name, format("0x{}/0x{}", in_hex(spec.val.*field), mask));
    return *this;
  }

  const Spec& spec;
  FieldList& list;
};

}  // namespace

#define MATCHES(member, type)               \
  using Filter = decltype(spec.member.val); \
  Matches<decltype(spec.member)> { spec.member, list.add("type", type) }
#define MATCH(name) add(#name, &Filter::name)

Fields fields(const FlowSpec& record) {
  const ibv_flow_spec& spec = record.native();
  const unsigned type = spec.hdr.type & ~IBV_FLOW_SPEC_INNER;
  FieldList list;
  if (type != spec.hdr.type) list.add("inner", true);
  if (type == IBV_FLOW_SPEC_ETH) {
    MATCHES(eth, "ethernet").MATCH(dst_mac).MATCH(src_mac).MATCH(ether_type).MATCH(vlan_tag);
  } else if (type == IBV_FLOW_SPEC_IPV4) {
    MATCHES(ipv4, "ipv4").MATCH(src_ip).MATCH(dst_ip);
  } else if (type == IBV_FLOW_SPEC_IPV4_EXT) {
    MATCHES(ipv4_ext, "ipv4").MATCH(src_ip).MATCH(dst_ip).MATCH(proto).MATCH(tos).MATCH(ttl).MATCH(flags);
  } else if (type == IBV_FLOW_SPEC_IPV6) {
    MATCHES(ipv6, "ipv6")
        .MATCH(src_ip)
        .MATCH(dst_ip)
        .MATCH(flow_label)
        .MATCH(next_hdr)
        .MATCH(traffic_class)
        .MATCH(hop_limit);
  } else if (type == IBV_FLOW_SPEC_TCP || type == IBV_FLOW_SPEC_UDP) {
    MATCHES(tcp_udp, type == IBV_FLOW_SPEC_TCP ? "tcp" : "udp").MATCH(src_port).MATCH(dst_port);
  } else if (type == IBV_FLOW_SPEC_ESP) {
    MATCHES(esp, "esp").MATCH(spi).MATCH(seq);
  } else if (type == IBV_FLOW_SPEC_GRE) {
    MATCHES(gre, "gre").MATCH(c_ks_res0_ver).MATCH(protocol).MATCH(key);
  } else if (type == IBV_FLOW_SPEC_MPLS) {
    MATCHES(mpls, "mpls").MATCH(label);
  } else if (type == IBV_FLOW_SPEC_VXLAN_TUNNEL) {
    MATCHES(tunnel, "vxlan").MATCH(tunnel_id);
  } else if (type == IBV_FLOW_SPEC_ACTION_TAG) {
    list.add("type", "tag").add("tag", spec.flow_tag.tag_id);
  } else if (type == IBV_FLOW_SPEC_ACTION_DROP || type == IBV_FLOW_SPEC_ACTION_COUNT) {
    list.add("type", type == IBV_FLOW_SPEC_ACTION_DROP ? "drop" : "count");
  } else {
    list.add("type", Hex{type});
  }
  return list;
}

Fields fields(const FlowOptions& record) {
  FieldList list;
  list.MEMBER(type).MEMBER(priority).MEMBER(port).MEMBER(flags);
  for (std::size_t index = 0; const FlowSpec& spec : record.specs)
    list.add(format("specs[{}]", index++), spec);
  return list;
}

template <typename Value>
Fields fields(const Match<Value>& record) {
  if constexpr (std::integral<Value>) {
    return FieldList().MEMBER_IN_HEX(value).MEMBER_IN_HEX(mask);
  } else {
    return FieldList().add("value", "0x" + in_hex(record.value)).add("mask", "0x" + in_hex(record.mask));
  }
}

template Fields fields(const Match<std::uint8_t>&);
template Fields fields(const Match<std::uint16_t>&);
template Fields fields(const Match<std::uint32_t>&);
template Fields fields(const Match<MacAddress>&);
template Fields fields(const Match<Ipv6Address>&);

}  // namespace verbsmith
