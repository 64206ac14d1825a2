#include <endian.h>

#include <cstring>
#include <limits>

#include "soft/profile/profile.hpp"
#include "verbsmith/newer_verbs.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint32_t bit(ibv_qp_type type) { return 1U << static_cast<unsigned>(type); }

ibv_device_attr basic_attributes() {
  ibv_device_attr device{};
  std::strcpy(device.fw_ver, "1.0.0");
  device.node_guid = device.sys_image_guid = htobe64(0x000000fffe000001);
  device.max_mr_size = std::numeric_limits<std::uint64_t>::max();
  device.page_size_cap = 0xfffff000;
  device.vendor_id = 0xffffff;
  device.vendor_part_id = 1;
  device.hw_ver = 1;
  device.max_qp = 1 << 14;
  device.max_qp_wr = 1 << 15;
  device.device_cap_flags = IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_CHANGE_PHY_PORT |
                            IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
                            IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE |
                            IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                            IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_XRC | IBV_DEVICE_RAW_IP_CSUM |
                            IBV_DEVICE_MANAGED_FLOW_STEERING;
  device.max_sge = device.max_sge_rd = device.max_srq_sge = 32;
  device.max_cq = device.max_pd = device.max_ah = 1 << 20;
  device.max_cqe = (1 << 22) - 1;
  device.max_mr = device.max_mw = 1 << 22;
  device.max_qp_rd_atom = device.max_qp_init_rd_atom = 16;
  device.max_res_rd_atom = device.max_qp * device.max_qp_rd_atom;
  device.atomic_cap = IBV_ATOMIC_GLOB;
  device.max_mcast_grp = 1 << 13;
  device.max_mcast_qp_attach = 256;
  device.max_total_mcast_qp_attach = device.max_mcast_grp;
  device.max_srq = 1 << 14;
  device.max_srq_wr = 1 << 15;
  device.max_pkeys = 1;
  device.local_ca_ack_delay = 15;
  device.phys_port_cnt = 1;
  return device;
}

ibv_odp_caps on_demand_paging() {
  constexpr std::uint32_t messages = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
  ibv_odp_caps caps{};
  caps.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
  caps.per_transport_caps.ud_odp_caps = messages;
  caps.per_transport_caps.uc_odp_caps = messages | IBV_ODP_SUPPORT_WRITE;
  caps.per_transport_caps.rc_odp_caps = messages | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
                                        IBV_ODP_SUPPORT_ATOMIC | newer::IBV_ODP_SUPPORT_ATOMIC_WRITE |
                                        newer::IBV_ODP_SUPPORT_FLUSH;
  return caps;
}

ibv_device_attr_ex extended_attributes() {
  ibv_device_attr_ex device{};
  device.orig_attr = basic_attributes();
  device.device_cap_flags_ex = device.orig_attr.device_cap_flags | newer::IB_UVERBS_DEVICE_ATOMIC_WRITE |
                               newer::IB_UVERBS_DEVICE_FLUSH_GLOBAL;
  device.odp_caps = on_demand_paging();
  device.xrc_odp_caps = device.odp_caps.per_transport_caps.rc_odp_caps;
  device.completion_timestamp_mask = std::numeric_limits<std::int64_t>::max();
  device.hca_core_clock = 1'000'000;  // kHz: a tick is a nanosecond
  device.tso_caps = {.max_tso = 1 << 20, .supported_qpts = bit(IBV_QPT_RAW_PACKET)};
  device.packet_pacing_caps = {
      .qp_rate_limit_min = 1, .qp_rate_limit_max = 100'000'000, .supported_qpts = bit(IBV_QPT_RAW_PACKET)};
  device.rss_caps = {.supported_qpts = bit(IBV_QPT_RAW_PACKET),
                     .max_rwq_indirection_tables = 1 << 10,
                     .max_rwq_indirection_table_size = 1 << 11,
                     .rx_hash_fields_mask = 0xff,  // IPv4, IPv6, TCP and UDP, source and destination
                     .rx_hash_function = IBV_RX_HASH_FUNC_TOEPLITZ};
  device.max_wq_type_rq = 1 << 14;
  device.raw_packet_caps = IBV_RAW_PACKET_CAP_IP_CSUM | IBV_RAW_PACKET_CAP_CVLAN_STRIPPING;
  device.tm_caps = {
      .max_rndv_hdr_size = 64, .max_num_tags = 1024, .flags = IBV_TM_CAP_RC, .max_ops = 1024, .max_sge = 1};
  device.cq_mod_caps = {.max_cq_count = 0xffff, .max_cq_period = 0xfff};
  device.max_dm_size = 1 << 18;
  device.phys_port_cnt_ex = 1;
  return device;
}

ibv_port_attr roce_port() {
  ibv_port_attr port{};
  port.state = IBV_PORT_ACTIVE;
  port.max_mtu = port.active_mtu = IBV_MTU_4096;
  port.gid_tbl_len = 64;
  port.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
  port.max_msg_sz = 1U << 31;
  port.pkey_tbl_len = 1;
  port.max_vl_num = 1;
  port.active_width = 2;   // 4X
  port.active_speed = 32;  // 25 Gb/s a lane
  port.phys_state = 5;     // link up
  port.link_layer = IBV_LINK_LAYER_ETHERNET;
  port.flags = IBV_QPF_GRH_REQUIRED;
  return port;
}

}  // namespace

DeviceProfile default_profile() {
  return {.name = "soft0", .attributes = extended_attributes(), .ports = {roce_port()}};
}

}  // namespace verbsmith::soft
