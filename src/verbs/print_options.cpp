// The fields of the library's own options and events. Handles have none to show.
#include "verbs/field_list.hpp"
#include "verbsmith/cm/channel.hpp"
#include "verbsmith/device.hpp"
#include "verbsmith/extended_completion_queue.hpp"
#include "verbsmith/flow.hpp"
#include "verbsmith/work_queue.hpp"

namespace verbsmith {

using namespace detail;
using support::format;

namespace {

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

  template <typename Value>
  static std::string in_hex(const Value& value) {
    std::string digits;
    for (const std::byte byte : std::as_bytes(std::span(&value, 1))) {
      digits += format("{:02x}", std::to_integer<unsigned>(byte));
    }
    return digits;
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

Fields fields(const Device& record) {
  return FieldList()
      .RESULT_OF(name)
      .add("guid", Hex{record.guid()})
      .RESULT_OF(node_type)
      .RESULT_OF(transport);
}

Fields fields(const CqOptions& record) {
  return FieldList().MEMBER(entries).MEMBER(own_channel).MEMBER(vector);
}

Fields fields(const ExtendedCqOptions& record) {
  return FieldList().MEMBER(entries).MEMBER(fields).MEMBER(own_channel).MEMBER(vector).MEMBER(flags);
}

Fields fields(const QpOptions& record) {
  FieldList list;
  list.MEMBER(type).MEMBER(capacity).MEMBER(signal_all).MEMBER(operations).MEMBER(flags);
  return list.MEMBER(max_tso_header).MEMBER(source_qp_num);
}

Fields fields(const ConnectOptions& record) {
  FieldList list;
  list.MEMBER(source.port)
      .MEMBER(source.gid_index)
      .MEMBER(access)
      .MEMBER(mtu)
      .MEMBER(timeout)
      .MEMBER(retry_count);
  return list.MEMBER(rnr_retry).MEMBER(min_rnr_timer).MEMBER(max_rd_atomic).MEMBER(pkey_index);
}

Fields fields(const SrqOptions& record) {
  return FieldList().MEMBER(max_wr).MEMBER(max_sge).MEMBER(max_tags).MEMBER(max_tag_operations);
}

Fields fields(const WorkQueueOptions& record) {
  return FieldList().MEMBER(max_wr).MEMBER(max_sge).MEMBER(flags);
}

Fields fields(const ConnectionParameters& record) {
  FieldList list;
  list.RESULT_OF(private_data.size).MEMBER(responder_resources).MEMBER(initiator_depth).MEMBER(retry_count);
  return list.MEMBER(rnr_retry_count).MEMBER(flow_control).MEMBER(srq).MEMBER(qp_num);
}

Fields fields(const DatagramPeer& record) {
  return FieldList().MEMBER(route).MEMBER(qp_num).MEMBER_IN_HEX(qkey);
}

Fields fields(const CmEvent& record) {
  FieldList list;
  list.MEMBER(type).MEMBER(status);
  if (!record.failure.empty()) return list.MEMBER(failure);
  return record.datagram.qp_num != 0 ? list.MEMBER(datagram) : list.MEMBER(parameters);
}

}  // namespace verbsmith
