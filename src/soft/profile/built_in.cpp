#include "soft/profile/built_in.hpp"

#include <vector>

#include "support/format.hpp"
#include "support/words.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::string_view infiniband_profile = R"({"devices": [{"ports": [{"link_layer": "InfiniBand"}]}]})";

/// Plausible values, chosen to show every capability. They were not read from a card.
constexpr std::string_view mlx5_profile = R"({"devices": [{
  "name": "mlx5_0",
  "fw_ver": "an illustration, not a real card",
  "atomic_cap": "HCA",
  "max_sge": 30, "max_sge_rd": 30, "max_srq_sge": 31,
  "tso_caps": {"max_tso": 262144},
  "ports": [{"active_mtu": 1024, "max_msg_sz": 1073741824}],
  "mlx5": {
    "flags": ["CQE_V1", "MPW_ALLOWED", "ENHANCED_MPW", "CQE_128B_COMP", "CQE_128B_PAD"],
    "cqe_comp_caps": {"max_num": 64, "supported_format": ["HASH", "CSUM", "CSUM_STRIDX"]},
    "sw_parsing_caps": {
      "sw_parsing_offloads": ["SW_PARSING", "SW_PARSING_CSUM", "SW_PARSING_LSO"],
      "supported_qpts": ["RAW_PACKET"]
    },
    "striding_rq_caps": {
      "min_single_stride_log_num_of_bytes": 6, "max_single_stride_log_num_of_bytes": 13,
      "min_single_wqe_log_num_of_strides": 3, "max_single_wqe_log_num_of_strides": 16,
      "supported_qpts": ["RAW_PACKET"]
    },
    "tunnel_offloads_caps": ["VXLAN", "GRE", "GENEVE"],
    "max_dynamic_bfregs": 1024,
    "max_clock_info_update_nsec": 1000000000,
    "flow_action_flags": ["ESP_AES_GCM"],
    "dc_odp_caps": ["SEND", "WRITE", "READ", "SRQ_RECV"]
  }
}]})";

// The cards' figures are those that their owners have published from `ibv_devinfo -v`.

/// What a ConnectX-6 has on either link layer. libmlx5 fits 828 bytes of inline data beside the headers of an
/// RC request.
constexpr std::string_view connectx6_members = R"(
  "name": "mlx5_0", "vendor_id": "0x2c9", "hw_ver": "0x0",
  "atomic_cap": "HCA", "page_size_cap": "0xfffffffffffff000", "local_ca_ack_delay": 16,
  "max_qp": 131072, "max_qp_wr": 32768, "max_sge": 30, "max_sge_rd": 30, "max_inline_data": 828,
  "max_cq": 16777216, "max_cqe": 4194303, "num_comp_vectors": 63,
  "max_mr": 16777216, "max_mw": 16777216, "max_pd": 8388608, "max_ah": 2147483647,
  "max_qp_rd_atom": 16, "max_qp_init_rd_atom": 16, "max_res_rd_atom": 2097152,
  "max_mcast_grp": 2097152, "max_mcast_qp_attach": 240, "max_total_mcast_qp_attach": 503316480,
  "max_srq": 8388608, "max_srq_wr": 32767, "max_srq_sge": 31, "max_dm_size": 131072,
  "cq_mod_caps": {"max_cq_count": 65535, "max_cq_period": 4095},)";

/// A ConnectX-6 Dx.
constexpr std::string_view connectx6_roce_members = R"(
  "fw_ver": "22.36.1010", "vendor_part_id": 4125,
  "device_cap_flags": ["BAD_PKEY_CNTR", "BAD_QKEY_CNTR", "AUTO_PATH_MIG", "CHANGE_PHY_PORT",
    "PORT_ACTIVE_EVENT", "SYS_IMAGE_GUID", "RC_RNR_NAK_GEN", "MEM_WINDOW", "XRC", "MEM_MGT_EXTENSIONS",
    "MEM_WINDOW_TYPE_2B", "RAW_IP_CSUM", "MANAGED_FLOW_STEERING", "RAW_SCATTER_FCS", "PCI_WRITE_END_PADDING"],
  "odp_caps": {"per_transport_caps": {
    "rc_odp_caps": ["SEND", "RECV", "WRITE", "READ", "SRQ_RECV"], "uc_odp_caps": [], "ud_odp_caps": ["SEND"]}},
  "xrc_odp_caps": ["SEND", "WRITE", "READ", "SRQ_RECV"],
  "tso_caps": {"max_tso": 262144},
  "tm_caps": {"max_num_tags": 0},
  "ports": [{
    "link_layer": "Ethernet", "max_msg_sz": 1073741824, "active_width": 16, "active_speed": 64,
    "max_vl_num": 0, "gid_tbl_len": 255,
    "gids": [{"index": 0, "gid": "fe80::1", "type": "RoCE v1"},
             {"index": 1, "gid": "fe80::1", "type": "RoCE v2"},
             {"index": 2, "gid": "::ffff:192.0.2.1", "type": "RoCE v1"},
             {"index": 3, "gid": "::ffff:192.0.2.1", "type": "RoCE v2"}]}])";

constexpr std::string_view connectx6_infiniband_members = R"(
  "fw_ver": "20.37.1700", "vendor_part_id": 4123,
  "device_cap_flags": ["BAD_PKEY_CNTR", "BAD_QKEY_CNTR", "AUTO_PATH_MIG", "CHANGE_PHY_PORT",
    "PORT_ACTIVE_EVENT", "SYS_IMAGE_GUID", "RC_RNR_NAK_GEN", "MEM_WINDOW", "UD_IP_CSUM", "XRC",
    "MEM_MGT_EXTENSIONS", "MEM_WINDOW_TYPE_2B", "MANAGED_FLOW_STEERING", "PCI_WRITE_END_PADDING"],
  "odp_caps": {"per_transport_caps": {
    "rc_odp_caps": ["SEND", "RECV", "WRITE", "READ", "ATOMIC", "SRQ_RECV"],
    "uc_odp_caps": [], "ud_odp_caps": ["SEND"]}},
  "xrc_odp_caps": ["SEND", "WRITE", "READ", "ATOMIC", "SRQ_RECV"],
  "packet_pacing_caps": {"supported_qpts": []},
  "tm_caps": {"max_rndv_hdr_size": 64, "max_num_tags": 127, "max_ops": 32768, "max_sge": 1},
  "ports": [{"link_layer": "InfiniBand", "max_msg_sz": 1073741824, "active_width": 2, "active_speed": 64,
             "gid_tbl_len": 8, "subnet_timeout": 18}])";

/// The published text ends before the port, which is therefore the default one, with RoCE v2 alone.
constexpr std::string_view e810_members = R"(
  "name": "irdma0", "fw_ver": "1.74", "vendor_id": "0x8086", "vendor_part_id": 5522, "hw_ver": "0x2",
  "device_cap_flags": ["RC_RNR_NAK_GEN", "MEM_WINDOW", "MEM_MGT_EXTENSIONS", "MEM_WINDOW_TYPE_2B"],
  "atomic_cap": "NONE", "max_mr_size": "0x200000000000", "page_size_cap": "0x40201000", "local_ca_ack_delay": 0,
  "max_qp": 4092, "max_qp_wr": 8127, "max_sge": 6, "max_sge_rd": 6, "max_inline_data": 101,
  "max_cq": 8189, "max_cqe": 1048574, "max_mr": 4194301, "max_mw": 0, "max_pd": 262141, "max_ah": 131072,
  "max_qp_rd_atom": 8, "max_qp_init_rd_atom": 8, "max_res_rd_atom": 0,
  "max_mcast_grp": 4096, "max_mcast_qp_attach": 8, "max_total_mcast_qp_attach": 32768,
  "max_srq": 0, "max_dm_size": 0, "completion_timestamp_mask": 0, "hca_core_clock": 0, "raw_packet_caps": [],
  "odp_caps": {"general_caps": []},
  "packet_pacing_caps": {"supported_qpts": []},
  "cq_mod_caps": {"max_cq_count": 0, "max_cq_period": 0},
  "ports": [{"link_layer": "Ethernet"}])";

std::string card_with(std::string_view members, std::string_view more = {}) {
  return support::format(R"({{"version": 2, "devices": [{{{}{}}}]}})", members, more);
}

std::vector<std::pair<std::string_view, std::string>> built_in_profiles() {
  return {{"connectx6-roce", card_with(connectx6_members, connectx6_roce_members)},
          {"connectx6-ib", card_with(connectx6_members, connectx6_infiniband_members)},
          {"e810", card_with(e810_members)},
          {"ib", std::string(infiniband_profile)},
          {"mlx5", std::string(mlx5_profile)}};
}

}  // namespace

std::optional<std::string> built_in_profile(std::string_view name) {
  for (const auto& [own_name, json] : built_in_profiles()) {
    if (name == own_name) return json;
  }
  return std::nullopt;
}

std::string built_in_profile_names() {
  std::vector<std::string> names;
  for (const auto& profile : built_in_profiles()) names.emplace_back(profile.first);
  return support::joined(names);
}

}  // namespace verbsmith::soft
