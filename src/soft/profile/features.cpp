#include "soft/profile/features.hpp"

#include <algorithm>

namespace verbsmith::soft {
namespace {

bool has_flag(const ibv_device_attr_ex& attributes, std::uint64_t flag) {
  return (attributes.device_cap_flags_ex & flag) != 0;
}

void remove_flags(ibv_device_attr_ex& attributes, std::uint64_t flags) {
  attributes.device_cap_flags_ex &= ~flags;
}

void remove_raw_packet_features(ibv_device_attr_ex& attributes) {
  remove_flags(attributes, IBV_DEVICE_RAW_IP_CSUM | IBV_DEVICE_MANAGED_FLOW_STEERING);
  attributes.raw_packet_caps = attributes.max_wq_type_rq = 0;
  attributes.tso_caps = {};
  attributes.rss_caps = {};
}

/// Real drivers announce features beside limits that leave no room for them. Here those limits are enforced.
void remove_features_without_room(ibv_device_attr_ex& attributes) {
  ibv_device_attr& limits = attributes.orig_attr;
  if (limits.max_mw == 0) remove_flags(attributes, IBV_DEVICE_MEM_WINDOW);
  if (limits.max_srq == 0) {
    remove_flags(attributes, IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_XRC);
    limits.max_srq_wr = limits.max_srq_sge = 0;
  }
  const ibv_tm_caps& tags = attributes.tm_caps;
  if (limits.max_srq == 0 || tags.max_num_tags == 0 || tags.max_ops == 0 || tags.flags == 0)
    attributes.tm_caps = {};
  if (attributes.tso_caps.max_tso == 0 || attributes.tso_caps.supported_qpts == 0) attributes.tso_caps = {};
  const ibv_rss_caps& scaling = attributes.rss_caps;
  if (attributes.max_wq_type_rq == 0 || scaling.supported_qpts == 0 ||
      scaling.max_rwq_indirection_tables == 0)
    attributes.rss_caps = {};
  const ibv_packet_pacing_caps& pacing = attributes.packet_pacing_caps;
  if (pacing.supported_qpts == 0 || pacing.qp_rate_limit_max < std::max(pacing.qp_rate_limit_min, 1U))
    attributes.packet_pacing_caps = {};
  if (attributes.raw_packet_caps == 0 && !has_flag(attributes, IBV_DEVICE_MANAGED_FLOW_STEERING))
    remove_raw_packet_features(attributes);
}

void narrow_on_demand_paging(ibv_device_attr_ex& attributes) {
  std::uint32_t on_demand = attributes.odp_caps.general_caps == 0 ? 0 : ~0U;
  if (attributes.orig_attr.atomic_cap == IBV_ATOMIC_NONE) on_demand &= ~IBV_ODP_SUPPORT_ATOMIC;
  if (attributes.orig_attr.max_srq == 0) on_demand &= ~IBV_ODP_SUPPORT_SRQ_RECV;
  auto& [rc, uc, ud] = attributes.odp_caps.per_transport_caps;
  for (std::uint32_t* operations : {&rc, &uc, &ud, &attributes.xrc_odp_caps}) *operations &= on_demand;
  if (!has_flag(attributes, IBV_DEVICE_XRC)) attributes.xrc_odp_caps = 0;
}

}  // namespace

void remove_dependent_features(DeviceProfile& device, unsigned version) {
  ibv_device_attr_ex& attributes = device.attributes;
  if (std::ranges::count(device.ports, IBV_LINK_LAYER_ETHERNET, &ibv_port_attr::link_layer) == 0)
    remove_raw_packet_features(attributes);
  if (version >= 2) remove_features_without_room(attributes);
  narrow_on_demand_paging(attributes);
  if (!has_flag(attributes, IBV_DEVICE_MEM_WINDOW)) remove_flags(attributes, IBV_DEVICE_MEM_WINDOW_TYPE_2B);
  attributes.orig_attr.device_cap_flags = static_cast<unsigned>(attributes.device_cap_flags_ex);
}

}  // namespace verbsmith::soft
