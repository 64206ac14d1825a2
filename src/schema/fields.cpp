// The keys of the profile format, and the names of their values.
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#include "schema/schema.hpp"
#include "verbsmith/newer_verbs.hpp"

namespace verbsmith::schema {
namespace {

using enum Effect;
using enum Notation;

#define NAME(prefix, name) \
  Name { prefix##_##name, #name }
#define QP_TYPE(name) \
  Name { 1U << IBV_QPT_##name, #name }

constexpr Name device_flags[] = {NAME(IBV_DEVICE, RESIZE_MAX_WR),
                                 NAME(IBV_DEVICE, BAD_PKEY_CNTR),
                                 NAME(IBV_DEVICE, BAD_QKEY_CNTR),
                                 NAME(IBV_DEVICE, RAW_MULTI),
                                 NAME(IBV_DEVICE, AUTO_PATH_MIG),
                                 NAME(IBV_DEVICE, CHANGE_PHY_PORT),
                                 NAME(IBV_DEVICE, UD_AV_PORT_ENFORCE),
                                 NAME(IBV_DEVICE, CURR_QP_STATE_MOD),
                                 NAME(IBV_DEVICE, SHUTDOWN_PORT),
                                 NAME(IBV_DEVICE, INIT_TYPE),
                                 NAME(IBV_DEVICE, PORT_ACTIVE_EVENT),
                                 NAME(IBV_DEVICE, SYS_IMAGE_GUID),
                                 NAME(IBV_DEVICE, RC_RNR_NAK_GEN),
                                 NAME(IBV_DEVICE, SRQ_RESIZE),
                                 NAME(IBV_DEVICE, N_NOTIFY_CQ),
                                 NAME(IBV_DEVICE, MEM_WINDOW),
                                 NAME(IBV_DEVICE, UD_IP_CSUM),
                                 NAME(IBV_DEVICE, XRC),
                                 NAME(IBV_DEVICE, MEM_MGT_EXTENSIONS),
                                 NAME(IBV_DEVICE, MEM_WINDOW_TYPE_2A),
                                 NAME(IBV_DEVICE, MEM_WINDOW_TYPE_2B),
                                 NAME(IBV_DEVICE, RC_IP_CSUM),
                                 NAME(IBV_DEVICE, RAW_IP_CSUM),
                                 NAME(IBV_DEVICE, MANAGED_FLOW_STEERING),
                                 NAME(IBV_DEVICE, RAW_SCATTER_FCS),
                                 NAME(IBV_DEVICE, PCI_WRITE_END_PADDING),
                                 NAME(newer::IB_UVERBS_DEVICE, FLUSH_GLOBAL),
                                 NAME(newer::IB_UVERBS_DEVICE, FLUSH_PERSISTENT),
                                 NAME(newer::IB_UVERBS_DEVICE, ATOMIC_WRITE),
                                 NAME(IBV_DEVICE, CC_DMA_BOUNCE)};
constexpr Name atomics[] = {NAME(IBV_ATOMIC, NONE), NAME(IBV_ATOMIC, HCA), NAME(IBV_ATOMIC, GLOB)};
constexpr Name odp_kinds[] = {NAME(IBV_ODP, SUPPORT), NAME(IBV_ODP, SUPPORT_IMPLICIT)};
constexpr Name odp_operations[] = {
    NAME(IBV_ODP_SUPPORT, SEND),         NAME(IBV_ODP_SUPPORT, RECV),
    NAME(IBV_ODP_SUPPORT, WRITE),        NAME(IBV_ODP_SUPPORT, READ),
    NAME(IBV_ODP_SUPPORT, ATOMIC),       NAME(IBV_ODP_SUPPORT, SRQ_RECV),
    NAME(newer::IBV_ODP_SUPPORT, FLUSH), NAME(newer::IBV_ODP_SUPPORT, ATOMIC_WRITE)};
constexpr Name qp_types[] = {QP_TYPE(RC),         QP_TYPE(UC),       QP_TYPE(UD),
                             QP_TYPE(RAW_PACKET), QP_TYPE(XRC_SEND), QP_TYPE(XRC_RECV)};
constexpr Name hash_fields[] = {NAME(IBV_RX_HASH, SRC_IPV4),     NAME(IBV_RX_HASH, DST_IPV4),
                                NAME(IBV_RX_HASH, SRC_IPV6),     NAME(IBV_RX_HASH, DST_IPV6),
                                NAME(IBV_RX_HASH, SRC_PORT_TCP), NAME(IBV_RX_HASH, DST_PORT_TCP),
                                NAME(IBV_RX_HASH, SRC_PORT_UDP), NAME(IBV_RX_HASH, DST_PORT_UDP),
                                NAME(IBV_RX_HASH, IPSEC_SPI),    NAME(IBV_RX_HASH, INNER)};
constexpr Name hash_functions[] = {NAME(IBV_RX_HASH_FUNC, TOEPLITZ)};
constexpr Name raw_packet_features[] = {
    NAME(IBV_RAW_PACKET_CAP, CVLAN_STRIPPING), NAME(IBV_RAW_PACKET_CAP, SCATTER_FCS),
    NAME(IBV_RAW_PACKET_CAP, IP_CSUM), NAME(IBV_RAW_PACKET_CAP, DELAY_DROP)};
constexpr Name tag_matching_types[] = {NAME(IBV_TM_CAP, RC)};

constexpr Name port_states[] = {NAME(IBV_PORT, NOP),   NAME(IBV_PORT, DOWN),   NAME(IBV_PORT, INIT),
                                NAME(IBV_PORT, ARMED), NAME(IBV_PORT, ACTIVE), NAME(IBV_PORT, ACTIVE_DEFER)};
constexpr Name link_layers[] = {{IBV_LINK_LAYER_ETHERNET, "Ethernet"},
                                {IBV_LINK_LAYER_INFINIBAND, "InfiniBand"},
                                {IBV_LINK_LAYER_UNSPECIFIED, "Unspecified"}};
constexpr Name port_flags[] = {NAME(IBV_QPF, GRH_REQUIRED)};

constexpr Name mlx5_flags[] = {NAME(MLX5DV_CONTEXT_FLAGS, CQE_V1),
                               NAME(MLX5DV_CONTEXT_FLAGS, OBSOLETE),
                               NAME(MLX5DV_CONTEXT_FLAGS, MPW_ALLOWED),
                               NAME(MLX5DV_CONTEXT_FLAGS, ENHANCED_MPW),
                               NAME(MLX5DV_CONTEXT_FLAGS, CQE_128B_COMP),
                               NAME(MLX5DV_CONTEXT_FLAGS, CQE_128B_PAD),
                               NAME(MLX5DV_CONTEXT_FLAGS, PACKET_BASED_CREDIT_MODE),
                               NAME(MLX5DV_CONTEXT_FLAGS, REAL_TIME_TS)};
constexpr Name cqe_formats[] = {NAME(MLX5DV_CQE_RES_FORMAT, HASH), NAME(MLX5DV_CQE_RES_FORMAT, CSUM),
                                NAME(MLX5DV_CQE_RES_FORMAT, CSUM_STRIDX)};
constexpr Name parsing_offloads[] = {NAME(MLX5DV, SW_PARSING), NAME(MLX5DV, SW_PARSING_CSUM),
                                     NAME(MLX5DV, SW_PARSING_LSO)};
constexpr Name tunnels[] = {NAME(MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD, VXLAN),
                            NAME(MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD, GRE),
                            NAME(MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD, GENEVE),
                            NAME(MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD, CW_MPLS_OVER_GRE),
                            NAME(MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD, CW_MPLS_OVER_UDP)};
constexpr Name flow_actions[] = {NAME(MLX5DV_FLOW_ACTION_FLAGS, ESP_AES_GCM),
                                 NAME(MLX5DV_FLOW_ACTION_FLAGS, ESP_AES_GCM_REQ_METADATA),
                                 NAME(MLX5DV_FLOW_ACTION_FLAGS, ESP_AES_GCM_SPI_STEERING),
                                 NAME(MLX5DV_FLOW_ACTION_FLAGS, ESP_AES_GCM_FULL_OFFLOAD),
                                 NAME(MLX5DV_FLOW_ACTION_FLAGS, ESP_AES_GCM_TX_IV_IS_ESN)};

#define PLACE(Record, member) offsetof(Record, member), sizeof(Record{}.member)
#define BASIC(member, ...) \
  Field { #member, PLACE(ibv_device_attr_ex, orig_attr.member), __VA_ARGS__ }
#define EXTENDED(member, ...) \
  Field { #member, PLACE(ibv_device_attr_ex, member), __VA_ARGS__ }
#define PORT(member, ...) \
  Field { #member, PLACE(ibv_port_attr, member), __VA_ARGS__ }
#define MLX5(member, ...) \
  Field { #member, PLACE(mlx5dv_context, member), copied, __VA_ARGS__ }

constexpr Field device_table[] = {
    BASIC(fw_ver, copied, text),
    BASIC(node_guid, copied, guid),
    BASIC(sys_image_guid, copied, guid),
    BASIC(vendor_id, copied, hex),
    BASIC(vendor_part_id, copied),
    BASIC(hw_ver, copied, hex),
    Field{"device_cap_flags", PLACE(ibv_device_attr_ex, device_cap_flags_ex), features, flags, device_flags},
    BASIC(atomic_cap, limit, choice, atomics),
    BASIC(max_mr_size, limit, hex),
    BASIC(page_size_cap, features, hex),
    BASIC(max_qp, limit),
    BASIC(max_qp_wr, limit),
    BASIC(max_sge, limit),
    BASIC(max_sge_rd, limit),
    BASIC(max_cq, limit),
    BASIC(max_cqe, limit),
    BASIC(max_mr, limit),
    BASIC(max_mw, limit),
    BASIC(max_pd, limit),
    BASIC(max_ah, limit),
    BASIC(max_qp_rd_atom, limit),
    BASIC(max_qp_init_rd_atom, limit),
    BASIC(max_res_rd_atom, limit),
    BASIC(max_mcast_grp, limit),
    BASIC(max_mcast_qp_attach, limit),
    BASIC(max_total_mcast_qp_attach, limit),
    BASIC(max_srq, limit),
    BASIC(max_srq_wr, limit),
    BASIC(max_srq_sge, limit),
    BASIC(max_pkeys, none),
    BASIC(local_ca_ack_delay, copied),
    BASIC(phys_port_cnt, copied),
    BASIC(max_ee, limit),
    BASIC(max_ee_rd_atom, limit),
    BASIC(max_ee_init_rd_atom, limit),
    BASIC(max_rdd, limit),
    BASIC(max_raw_ipv6_qp, limit),
    BASIC(max_raw_ethy_qp, limit),
    BASIC(max_fmr, limit),
    BASIC(max_map_per_fmr, limit),
    EXTENDED(max_wq_type_rq, limit),
    EXTENDED(max_dm_size, limit),
    EXTENDED(completion_timestamp_mask, presence, hex),
    EXTENDED(hca_core_clock, presence),
    EXTENDED(raw_packet_caps, features, flags, raw_packet_features),
    EXTENDED(xrc_odp_caps, features, flags, odp_operations),
    EXTENDED(odp_caps.general_caps, features, flags, odp_kinds),
    EXTENDED(odp_caps.per_transport_caps.rc_odp_caps, features, flags, odp_operations),
    EXTENDED(odp_caps.per_transport_caps.uc_odp_caps, features, flags, odp_operations),
    EXTENDED(odp_caps.per_transport_caps.ud_odp_caps, features, flags, odp_operations),
    EXTENDED(tso_caps.max_tso, limit),
    EXTENDED(tso_caps.supported_qpts, features, flags, qp_types),
    EXTENDED(rss_caps.supported_qpts, features, flags, qp_types),
    EXTENDED(rss_caps.max_rwq_indirection_tables, limit),
    EXTENDED(rss_caps.max_rwq_indirection_table_size, limit),
    EXTENDED(rss_caps.rx_hash_fields_mask, features, flags, hash_fields),
    EXTENDED(rss_caps.rx_hash_function, features, flags, hash_functions),
    EXTENDED(packet_pacing_caps.qp_rate_limit_min, copied),
    EXTENDED(packet_pacing_caps.qp_rate_limit_max, limit),
    EXTENDED(packet_pacing_caps.supported_qpts, features, flags, qp_types),
    EXTENDED(tm_caps.max_rndv_hdr_size, limit),
    EXTENDED(tm_caps.max_num_tags, limit),
    EXTENDED(tm_caps.flags, features, flags, tag_matching_types),
    EXTENDED(tm_caps.max_ops, limit),
    EXTENDED(tm_caps.max_sge, limit),
    EXTENDED(cq_mod_caps.max_cq_count, limit),
    EXTENDED(cq_mod_caps.max_cq_period, limit),
    EXTENDED(pci_atomic_caps.fetch_add, features, hex),
    EXTENDED(pci_atomic_caps.swap, features, hex),
    EXTENDED(pci_atomic_caps.compare_swap, features, hex),
};

constexpr Field port_table[] = {
    PORT(state, copied, choice, port_states),
    PORT(link_layer, copied, choice, link_layers),
    PORT(max_mtu, limit, mtu),
    PORT(active_mtu, limit, mtu),
    PORT(max_msg_sz, limit),
    PORT(lid, copied),
    PORT(sm_lid, copied),
    PORT(lmc, limit),
    PORT(active_width, copied),
    PORT(active_speed, copied),
    PORT(gid_tbl_len, limit),
    PORT(pkey_tbl_len, none),
    PORT(port_cap_flags, none, hex),
    PORT(port_cap_flags2, none, hex),
    PORT(flags, copied, flags, port_flags),
    PORT(phys_state, copied),
    PORT(max_vl_num, limit),
    PORT(sm_sl, copied),
    PORT(subnet_timeout, copied),
    PORT(init_type_reply, none),
    PORT(bad_pkey_cntr, none),
    PORT(qkey_viol_cntr, none),
};

constexpr Field mlx5_table[] = {
    MLX5(version, number),
    MLX5(flags, flags, mlx5_flags),
    MLX5(cqe_comp_caps.max_num, number),
    MLX5(cqe_comp_caps.supported_format, flags, cqe_formats),
    MLX5(sw_parsing_caps.sw_parsing_offloads, flags, parsing_offloads),
    MLX5(sw_parsing_caps.supported_qpts, flags, qp_types),
    MLX5(striding_rq_caps.min_single_stride_log_num_of_bytes, number),
    MLX5(striding_rq_caps.max_single_stride_log_num_of_bytes, number),
    MLX5(striding_rq_caps.min_single_wqe_log_num_of_strides, number),
    MLX5(striding_rq_caps.max_single_wqe_log_num_of_strides, number),
    MLX5(striding_rq_caps.supported_qpts, flags, qp_types),
    MLX5(tunnel_offloads_caps, flags, tunnels),
    MLX5(max_dynamic_bfregs, number),
    MLX5(max_clock_info_update_nsec, number),
    MLX5(flow_action_flags, flags, flow_actions),
    MLX5(dc_odp_caps, flags, odp_operations),
};

/// A number that is checked and dropped, so it needs no place of its own.
constexpr Field dropped(std::string_view key) { return {key, 0, sizeof(std::uint64_t), none}; }

constexpr Field other_device_table[] = {
    EXTENDED(device_cap_flags_ex, features, flags, device_flags),
    EXTENDED(phys_port_cnt_ex, copied),
    dropped("comp_mask"),
};

constexpr Field other_port_table[] = {dropped("active_speed_ex")};

constexpr Field other_mlx5_table[] = {
    dropped("comp_mask"),
    dropped("hca_core_clock"),
    dropped("num_lag_ports"),
    dropped("sig_caps.block_size"),
    dropped("sig_caps.block_prot"),
    dropped("sig_caps.t10dif_bg"),
    dropped("sig_caps.crc_type"),
    dropped("dci_streams_caps.max_log_num_concurent"),
    dropped("dci_streams_caps.max_log_num_errored"),
    dropped("max_wr_memcpy_length"),
    dropped("crypto_caps.failed_selftests"),
    dropped("crypto_caps.crypto_engines"),
    dropped("crypto_caps.wrapped_import_method"),
    dropped("crypto_caps.log_max_num_deks"),
    dropped("crypto_caps.flags"),
    dropped("max_dc_rd_atom"),
    dropped("max_dc_init_rd_atom"),
    dropped("reg_c0.value"),
    dropped("reg_c0.mask"),
    dropped("ooo_recv_wrs_caps.max_rc"),
    dropped("ooo_recv_wrs_caps.max_xrc"),
    dropped("ooo_recv_wrs_caps.max_dct"),
    dropped("ooo_recv_wrs_caps.max_ud"),
    dropped("ooo_recv_wrs_caps.max_uc"),
};

}  // namespace

std::span<const Field> device_fields() noexcept { return device_table; }
std::span<const Field> port_fields() noexcept { return port_table; }
std::span<const Field> mlx5_fields() noexcept { return mlx5_table; }
std::span<const Field> other_device_fields() noexcept { return other_device_table; }
std::span<const Field> other_port_fields() noexcept { return other_port_table; }
std::span<const Field> other_mlx5_fields() noexcept { return other_mlx5_table; }

}  // namespace verbsmith::schema
