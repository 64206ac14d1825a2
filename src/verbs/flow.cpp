// Flow rules and their counters.
#include "verbsmith/flow.hpp"

#include <endian.h>

#include <cstring>

#include "verbs/resource.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/queue_pair.hpp"

namespace verbsmith {

using namespace detail;

namespace {

std::uint16_t on_wire(std::uint16_t value) { return htobe16(value); }
std::uint32_t on_wire(std::uint32_t value) { return htobe32(value); }
std::uint8_t on_wire(std::uint8_t value) { return value; }

/// Kernels refuse a value with bits outside its mask.
template <typename Spec, typename Filter, typename Value>
void set(Spec& spec, Value Filter::* field, const Match<Value>& match) {
  spec.val.*field = on_wire(static_cast<Value>(match.value & match.mask));
  spec.mask.*field = on_wire(match.mask);
}

template <typename Spec, typename Filter, std::size_t Size>
void set(Spec& spec, std::uint8_t (Filter::*field)[Size],
         const Match<std::array<std::uint8_t, Size>>& match) {
  for (std::size_t index = 0; index < Size; ++index) {
    (spec.val.*field)[index] = match.value[index] & match.mask[index];
    (spec.mask.*field)[index] = match.mask[index];
  }
}

/// Clears the padding too, which kernels read as fields that they do not know.
template <typename Spec>
Spec& start(Spec& spec, ibv_flow_spec_type type) {
  std::memset(&spec, 0, sizeof(spec));
  spec.type = type;
  spec.size = sizeof(spec);
  return spec;
}

template <typename Ports>
void set_ports(ibv_flow_spec_tcp_udp& native, const Ports& ports) {
  set(native, &ibv_flow_tcp_udp_filter::src_port, ports.src_port);
  set(native, &ibv_flow_tcp_udp_filter::dst_port, ports.dst_port);
}

}  // namespace

FlowSpec::FlowSpec(const EthernetSpec& spec) noexcept {
  auto& native = start(spec_.eth, IBV_FLOW_SPEC_ETH);
  set(native, &ibv_flow_eth_filter::dst_mac, spec.dst);
  set(native, &ibv_flow_eth_filter::src_mac, spec.src);
  set(native, &ibv_flow_eth_filter::ether_type, spec.ether_type);
  set(native, &ibv_flow_eth_filter::vlan_tag, spec.vlan_tag);
}

FlowSpec::FlowSpec(const Ipv4Spec& spec) noexcept {
  // Older devices know only the short form.
  if ((spec.protocol.mask | spec.tos.mask | spec.ttl.mask | spec.flags.mask) == 0) {
    auto& native = start(spec_.ipv4, IBV_FLOW_SPEC_IPV4);
    set(native, &ibv_flow_ipv4_filter::src_ip, spec.src);
    set(native, &ibv_flow_ipv4_filter::dst_ip, spec.dst);
    return;
  }
  auto& native = start(spec_.ipv4_ext, IBV_FLOW_SPEC_IPV4_EXT);
  set(native, &ibv_flow_ipv4_ext_filter::src_ip, spec.src);
  set(native, &ibv_flow_ipv4_ext_filter::dst_ip, spec.dst);
  set(native, &ibv_flow_ipv4_ext_filter::proto, spec.protocol);
  set(native, &ibv_flow_ipv4_ext_filter::tos, spec.tos);
  set(native, &ibv_flow_ipv4_ext_filter::ttl, spec.ttl);
  set(native, &ibv_flow_ipv4_ext_filter::flags, spec.flags);
}

FlowSpec::FlowSpec(const Ipv6Spec& spec) noexcept {
  auto& native = start(spec_.ipv6, IBV_FLOW_SPEC_IPV6);
  set(native, &ibv_flow_ipv6_filter::src_ip, spec.src);
  set(native, &ibv_flow_ipv6_filter::dst_ip, spec.dst);
  set(native, &ibv_flow_ipv6_filter::flow_label,
      {spec.flow_label.value, spec.flow_label.mask & IB_GRH_FLOWLABEL_MASK});
  set(native, &ibv_flow_ipv6_filter::next_hdr, spec.next_header);
  set(native, &ibv_flow_ipv6_filter::traffic_class, spec.traffic_class);
  set(native, &ibv_flow_ipv6_filter::hop_limit, spec.hop_limit);
}

FlowSpec::FlowSpec(const TcpSpec& spec) noexcept { set_ports(start(spec_.tcp_udp, IBV_FLOW_SPEC_TCP), spec); }

FlowSpec::FlowSpec(const UdpSpec& spec) noexcept { set_ports(start(spec_.tcp_udp, IBV_FLOW_SPEC_UDP), spec); }

FlowSpec::FlowSpec(const EspSpec& spec) noexcept {
  auto& native = start(spec_.esp, IBV_FLOW_SPEC_ESP);
  set(native, &ibv_flow_esp_filter::spi, spec.spi);
  set(native, &ibv_flow_esp_filter::seq, spec.sequence);
}

FlowSpec::FlowSpec(const GreSpec& spec) noexcept {
  auto& native = start(spec_.gre, IBV_FLOW_SPEC_GRE);
  set(native, &ibv_flow_gre_filter::c_ks_res0_ver, spec.flags_and_version);
  set(native, &ibv_flow_gre_filter::protocol, spec.protocol);
  set(native, &ibv_flow_gre_filter::key, spec.key);
}

FlowSpec::FlowSpec(const MplsSpec& spec) noexcept {
  set(start(spec_.mpls, IBV_FLOW_SPEC_MPLS), &ibv_flow_mpls_filter::label, spec.label);
}

FlowSpec::FlowSpec(const VxlanSpec& spec) noexcept {
  constexpr std::uint32_t id_bits = 0xffffff;
  set(start(spec_.tunnel, IBV_FLOW_SPEC_VXLAN_TUNNEL), &ibv_flow_tunnel_filter::tunnel_id,
      {spec.tunnel_id.value, spec.tunnel_id.mask & id_bits});
}

FlowSpec::FlowSpec(const TagAction& action) noexcept {
  start(spec_.flow_tag, IBV_FLOW_SPEC_ACTION_TAG).tag_id = action.tag;
}

FlowSpec::FlowSpec(const DropAction&) noexcept { start(spec_.drop, IBV_FLOW_SPEC_ACTION_DROP); }

FlowSpec::FlowSpec(const CountAction& action) noexcept : counters_(action.counters) {
  start(spec_.flow_count, IBV_FLOW_SPEC_ACTION_COUNT).counters = counters_.native();
}

FlowSpec FlowSpec::inner() const noexcept {
  FlowSpec copy = *this;
  copy.spec_.hdr.type = static_cast<ibv_flow_spec_type>(spec_.hdr.type | IBV_FLOW_SPEC_INNER);
  return copy;
}

Flow QueuePair::create_flow(const FlowOptions& options) const {
  if (options.specs.size() > UINT8_MAX) {
    throw Error(EINVAL,
                format("a flow has {} specs, but may have at most {}", options.specs.size(), UINT8_MAX));
  }
  std::vector<std::byte> rule(sizeof(ibv_flow_attr));
  Parents parents;
  for (const FlowSpec& spec : options.specs) {
    const auto bytes = std::as_bytes(std::span(&spec.spec_, 1));
    const std::size_t size = spec.spec_.hdr.size;
    if (size > bytes.size()) throw Error(EINVAL, format("no flow spec has a size of {} bytes", size));
    if (spec.spec_.hdr.type == IBV_FLOW_SPEC_ACTION_COUNT && spec.spec_.flow_count.counters == nullptr) {
      throw_empty(Kind<ibv_counters>::name);
    }
    rule.insert(rule.end(), bytes.data(), bytes.data() + size);
    parents.emplace_back(spec.counters_);
  }
  auto* attributes =
      new (rule.data()) ibv_flow_attr{.type = static_cast<ibv_flow_attr_type>(options.type),
                                      .size = static_cast<std::uint16_t>(rule.size()),
                                      .priority = options.priority,
                                      .num_of_specs = static_cast<std::uint8_t>(options.specs.size()),
                                      .port = options.port,
                                      .flags = to_native(options.flags)};
  return create_flow(*attributes, std::move(parents));
}

Flow QueuePair::create_flow(ibv_flow_attr& attributes, Parents parents) const {
  ibv_qp* qp = live(*this);
  ibv_flow* flow = check(ibv_create_flow(qp, &attributes), qp->context, "create a flow steering rule");
  return Flow::adopt(flow, with(std::move(parents), *this));
}

Counters Context::create_counters() const {
  ibv_counters_init_attr attributes{};
  return Counters::adopt(
      check(ibv_create_counters(live(*this), &attributes), native(), "create flow counters"), {*this});
}

Context Counters::context() const { return parent_of<Context>(*this, live(*this)->context); }

void Counters::count(CounterKind kind, std::uint32_t index) const {
  ibv_counters* counters = live(*this);
  ibv_counter_attach_attr attributes{.counter_desc = static_cast<ibv_counter_description>(kind),
                                     .index = index};
  check(ibv_attach_counters_point_flow(counters, &attributes, nullptr), counters->context,
        "attach a flow counter");
}

void Counters::read(std::span<std::uint64_t> slots, std::uint32_t flags) const {
  ibv_counters* counters = live(*this);
  check(ibv_read_counters(counters, slots.data(), slots.size(), flags), counters->context,
        "read flow counters");
}

}  // namespace verbsmith
