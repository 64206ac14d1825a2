// Where the fields of the firmware's commands lie. The structures and the fields have the names that
// rdma-core and UCX give them, so that a reader can compare.
#pragma once

#include "card/mlx5/devx/mailbox.hpp"

namespace verbsmith::card::mlx5::devx {

/// The start of every input and output.
namespace header {
inline constexpr std::size_t size = 16;
inline constexpr Field opcode{0x00, 16};
inline constexpr Field uid{0x10, 16};
inline constexpr Field op_mod{0x30, 16};
inline constexpr Field status{0x00, 8};
/// Of the object that a command names, or has made.
inline constexpr Field number{0x48, 24};
}  // namespace header

namespace query_hca_cap_out {
inline constexpr std::uint32_t capability = 0x80;
}  // namespace query_hca_cap_out

namespace cmd_hca_cap {
inline constexpr Field hca_cap_2{0x20, 1};
inline constexpr Field log_dma_mmo_max_size{0x6b, 5};
inline constexpr Field log_max_srq_sz{0x80, 8};
inline constexpr Field log_max_qp_sz{0x88, 8};
inline constexpr Field log_max_qp{0x9b, 5};
inline constexpr Field log_max_cq_sz{0xc8, 8};
inline constexpr Field log_max_cq{0xdb, 5};
inline constexpr Field fixed_buffer_size{0x108, 1};
inline constexpr Field qpc_extension{0x122, 1};
inline constexpr Field log_max_ra_req_dc{0x12a, 6};
inline constexpr Field log_max_ra_res_dc{0x13a, 6};
inline constexpr Field log_max_ra_req_qp{0x14a, 6};
inline constexpr Field rts2rts_qp_udp_sport{0x151, 1};
inline constexpr Field rts2rts_lag_tx_port_affinity{0x152, 1};
inline constexpr Field log_max_ra_res_qp{0x15a, 6};
inline constexpr Field port_type{0x1b6, 2};
inline constexpr Field num_ports{0x1b8, 8};
inline constexpr Field log_max_msg{0x1c3, 5};
inline constexpr Field cqe_version{0x1fc, 4};
inline constexpr Field compact_address_vector{0x200, 1};
inline constexpr Field dct{0x21a, 1};
inline constexpr Field qos{0x21b, 1};
inline constexpr Field roce{0x21d, 1};
inline constexpr Field atomic{0x21e, 1};
inline constexpr Field cq_oi{0x220, 1};
inline constexpr Field xrc{0x23c, 1};
inline constexpr Field ud{0x23d, 1};
inline constexpr Field uc{0x23e, 1};
inline constexpr Field rc{0x23f, 1};
inline constexpr Field lag_tx_port_affinity{0x278, 1};
inline constexpr Field num_lag_ports{0x27c, 4};
inline constexpr Field log_max_rmp{0x383, 5};
inline constexpr Field general_obj_types{0x400, 64};
inline constexpr Field log_max_dci_stream_channels{0x58b, 5};
inline constexpr Field log_max_dci_errored_streams{0x593, 5};
inline constexpr Field dma_mmo_qp{0x748, 1};
}  // namespace cmd_hca_cap

namespace atomic_caps {
inline constexpr Field atomic_req_8B_endianness_mode{0x40, 2};
inline constexpr Field atomic_operations{0x90, 16};
inline constexpr Field atomic_size_qp{0xb0, 16};
inline constexpr Field atomic_size_dc{0xd0, 16};
}  // namespace atomic_caps

namespace odp_cap {
/// A bit each for sends, receives, writes, reads, atomics and the receives of an SRQ.
inline constexpr std::uint32_t dc_odp_caps = 0x100;
}  // namespace odp_cap

namespace qos_cap {
inline constexpr Field nic_sq_scheduling{0x08, 1};
inline constexpr Field nic_bw_share{0x09, 1};
inline constexpr Field nic_rate_limit{0x0a, 1};
inline constexpr Field nic_qp_scheduling{0x21, 1};
inline constexpr Field nic_element_type{0x100, 16};
inline constexpr Field nic_tsar_type{0x110, 16};
}  // namespace qos_cap

namespace query_lag_out {
inline constexpr Field tx_remap_affinity_2{0x74, 4};
inline constexpr Field tx_remap_affinity_1{0x7c, 4};
}  // namespace query_lag_out

namespace query_hca_vport_context_in {
inline constexpr Field port_num{0x4c, 4};
}  // namespace query_hca_vport_context_in

namespace query_hca_vport_context_out {
inline constexpr std::uint32_t hca_vport_context = 0x80;
}  // namespace query_hca_vport_context_out

namespace hca_vport_context {
inline constexpr Field port_physical_state{0x110, 4};
inline constexpr Field port_state{0x118, 4};
inline constexpr Field vport_state{0x11c, 4};
inline constexpr Field system_image_guid{0x140, 64};
inline constexpr Field node_guid{0x1c0, 64};
inline constexpr Field cap_mask1{0x200, 32};
// UCX, which reads none of the rest, has it a word earlier than Linux and rdma-core's tests.
inline constexpr Field lid{0x300, 16};
inline constexpr Field lmc{0x318, 3};
inline constexpr Field subnet_timeout{0x31b, 5};
inline constexpr Field sm_lid{0x320, 16};
inline constexpr Field sm_sl{0x330, 4};
}  // namespace hca_vport_context

namespace create_mkey_in {
inline constexpr std::uint32_t memory_key_mkey_entry = 0x80;
inline constexpr Field translations_octword_actual_size{0x300, 32};
inline constexpr std::uint32_t klm_pas_mtt = 0x880;
}  // namespace create_mkey_in

namespace mkc {
inline constexpr Field free{0x01, 1};
inline constexpr Field relaxed_ordering_write{0x0d, 1};
inline constexpr Field umr_en{0x10, 1};
inline constexpr Field a{0x11, 1};
inline constexpr Field rw{0x12, 1};
inline constexpr Field rr{0x13, 1};
inline constexpr Field lw{0x14, 1};
inline constexpr Field lr{0x15, 1};
inline constexpr Field access_mode_1_0{0x16, 2};
inline constexpr Field qpn{0x20, 24};
inline constexpr Field mkey_7_0{0x38, 8};
inline constexpr Field en_rinval{0x67, 1};
inline constexpr Field pd{0x68, 24};
inline constexpr Field start_addr{0x80, 64};
inline constexpr Field len{0xc0, 64};
inline constexpr Field translations_octword_size{0x1a0, 32};
inline constexpr Field log_entity_size{0x1db, 5};
}  // namespace mkc

namespace klm {
inline constexpr Field byte_count{0x00, 32};
inline constexpr Field mkey{0x20, 32};
inline constexpr Field address{0x40, 64};
}  // namespace klm

namespace create_cq_in {
inline constexpr std::uint32_t cqc = 0x80;
inline constexpr Field cq_umem_offset{0x280, 64};
inline constexpr Field cq_umem_id{0x2c0, 32};
inline constexpr Field cq_umem_valid{0x2e0, 1};
}  // namespace create_cq_in

namespace cqc {
inline constexpr Field dbr_umem_valid{0x06, 1};
inline constexpr Field cqe_sz{0x08, 3};
inline constexpr Field oi{0x0e, 1};
inline constexpr Field dbr_umem_id{0x20, 32};
inline constexpr Field log_cq_size{0x63, 5};
inline constexpr Field uar_page{0x68, 24};
inline constexpr Field c_eqn{0xb8, 8};
inline constexpr Field dbr_addr{0x1c0, 64};
}  // namespace cqc

namespace create_rmp_in {
inline constexpr std::uint32_t rmp_context = 0x100;
}  // namespace create_rmp_in

namespace rmpc {
inline constexpr Field state{0x08, 4};
inline constexpr std::uint32_t wq = 0x180;
}  // namespace rmpc

namespace wq {
inline constexpr Field wq_type{0x00, 4};
inline constexpr Field pd{0x48, 24};
inline constexpr Field dbr_addr{0x80, 64};
inline constexpr Field log_wq_stride{0x10c, 4};
inline constexpr Field log_wq_sz{0x11b, 5};
inline constexpr Field dbr_umem_valid{0x120, 1};
inline constexpr Field wq_umem_valid{0x121, 1};
inline constexpr Field dbr_umem_id{0x140, 32};
inline constexpr Field wq_umem_id{0x160, 32};
}  // namespace wq

namespace create_qp_in {
inline constexpr std::uint32_t qpc = 0xc0;
inline constexpr Field wq_umem_offset{0x800, 64};
inline constexpr Field wq_umem_id{0x840, 32};
inline constexpr Field wq_umem_valid{0x860, 1};
}  // namespace create_qp_in

/// Each transition that has a context is laid out so.
namespace rts2rts_qp_in {
inline constexpr Field qpc_ext{0x40, 1};
inline constexpr Field opt_param_mask{0x80, 32};
inline constexpr std::uint32_t qpc = 0xc0;
inline constexpr Field opt_param_mask_95_32{0x840, 64};
inline constexpr std::uint32_t qpc_data_ext = 0x880;
}  // namespace rts2rts_qp_in

namespace query_qp_out {
inline constexpr std::uint32_t qpc = 0xc0;
}  // namespace query_qp_out

namespace qpc {
inline constexpr Field state{0x00, 4};
inline constexpr Field lag_tx_port_affinity{0x04, 4};
inline constexpr Field st{0x08, 8};
inline constexpr Field pm_state{0x13, 2};
inline constexpr Field pd{0x28, 24};
inline constexpr Field mtu{0x40, 3};
inline constexpr Field log_msg_max{0x43, 5};
inline constexpr Field log_rq_size{0x49, 4};
inline constexpr Field log_rq_stride{0x4d, 3};
inline constexpr Field no_sq{0x50, 1};
inline constexpr Field log_sq_size{0x51, 4};
inline constexpr Field ts_format{0x58, 2};
inline constexpr Field uar_page{0x68, 24};
inline constexpr Field full_handshake{0x83, 1};
inline constexpr Field user_index{0x88, 24};
inline constexpr Field remote_qpn{0xa8, 24};
inline constexpr std::uint32_t primary_address_path = 0xc0;
inline constexpr Field log_ack_req_freq{0x380, 4};
inline constexpr Field log_sra_max{0x388, 3};
inline constexpr Field retry_count{0x38d, 3};
inline constexpr Field rnr_retry{0x390, 3};
inline constexpr Field next_send_psn{0x3c8, 24};
inline constexpr Field log_num_dci_stream_channels{0x3e4, 4};
inline constexpr Field cqn_snd{0x3e8, 24};
inline constexpr Field log_num_dci_errored_streams{0x404, 4};
inline constexpr Field log_rra_max{0x488, 3};
inline constexpr Field atomic_mode{0x48c, 4};
inline constexpr Field rre{0x490, 1};
inline constexpr Field rwe{0x491, 1};
inline constexpr Field rae{0x492, 1};
inline constexpr Field min_rnr_nak{0x4a3, 5};
inline constexpr Field next_rcv_psn{0x4a8, 24};
inline constexpr Field cqn_rcv{0x4e8, 24};
inline constexpr Field dbr_addr{0x500, 64};
inline constexpr Field q_key{0x540, 32};
inline constexpr Field rq_type{0x565, 3};
inline constexpr Field srqn_rmpn_xrqn{0x568, 24};
inline constexpr Field cs_req{0x630, 8};
inline constexpr Field cs_res{0x638, 8};
inline constexpr Field dbr_umem_valid{0x683, 1};
inline constexpr Field dbr_umem_id{0x720, 32};
}  // namespace qpc

namespace ads {
inline constexpr Field pkey_index{0x10, 16};
inline constexpr Field grh{0x28, 1};
inline constexpr Field mlid{0x29, 7};
inline constexpr Field rlid{0x30, 16};
inline constexpr Field ack_timeout{0x40, 5};
inline constexpr Field src_addr_index{0x48, 8};
inline constexpr Field hop_limit{0x58, 8};
inline constexpr Field tclass{0x64, 8};
inline constexpr Field flow_label{0x6c, 20};
inline constexpr Field rgid_rip{0x80, 128};
inline constexpr Field dscp{0x10a, 6};
inline constexpr Field udp_sport{0x110, 16};
inline constexpr Field eth_prio{0x121, 3};
inline constexpr Field sl{0x124, 4};
inline constexpr Field vhca_port_num{0x128, 8};
inline constexpr Field rmac_47_32{0x130, 16};
inline constexpr Field rmac_31_0{0x140, 32};
}  // namespace ads

namespace qpc_ext {
inline constexpr Field mmo{0x02, 1};
inline constexpr Field dci_stream_channel_id{0x10, 16};
inline constexpr Field qos_queue_group_id_requester{0x20, 32};
inline constexpr Field qos_queue_group_id_responder{0x40, 32};
}  // namespace qpc_ext

namespace query_tis_out {
inline constexpr std::uint32_t tis_context = 0x80;
}  // namespace query_tis_out

namespace modify_tis_in {
inline constexpr Field changes_lag_tx_port_affinity{0xbd, 1};
inline constexpr std::uint32_t ctx = 0x100;
}  // namespace modify_tis_in

namespace tisc {
inline constexpr Field lag_tx_port_affinity{0x04, 4};
}  // namespace tisc

namespace general_obj_in_cmd_hdr {
inline constexpr Field obj_type{0x30, 16};
inline constexpr Field obj_id{0x40, 32};
/// Where the object's own fields begin.
inline constexpr std::uint32_t end = 0x80;
}  // namespace general_obj_in_cmd_hdr

namespace sched_elem {
inline constexpr Field modify_field_select{0x00, 64};
inline constexpr Field scheduling_hierarchy{0x40, 8};
inline constexpr Field element_type{0x100, 8};
inline constexpr Field parent_element_id{0x140, 32};
inline constexpr Field bw_share{0x1a0, 32};
inline constexpr Field max_average_bw{0x1c0, 32};
}  // namespace sched_elem

namespace av_qp_mapping {
inline constexpr Field qpn{0x60, 32};
inline constexpr Field sl_or_eth_prio{0xe4, 4};
inline constexpr Field src_addr_index{0x164, 8};
inline constexpr Field rgid_or_rip{0x180, 128};
}  // namespace av_qp_mapping

namespace create_dct_in {
inline constexpr std::uint32_t dct_context_entry = 0x80;
}  // namespace create_dct_in

namespace dctc {
inline constexpr Field user_index{0x28, 24};
inline constexpr Field cqn{0x48, 24};
inline constexpr Field atomic_mode{0x68, 4};
inline constexpr Field rre{0x6c, 1};
inline constexpr Field rwe{0x6d, 1};
inline constexpr Field rae{0x6e, 1};
inline constexpr Field force_full_handshake{0x72, 1};
inline constexpr Field cs_res{0x88, 8};
inline constexpr Field min_rnr_nak{0x93, 5};
inline constexpr Field srqn_xrqn{0xa8, 24};
inline constexpr Field pd{0xc8, 24};
inline constexpr Field tclass{0xe0, 8};
inline constexpr Field flow_label{0xec, 20};
inline constexpr Field dc_access_key{0x100, 64};
inline constexpr Field mtu{0x145, 3};
inline constexpr Field port{0x148, 8};
inline constexpr Field pkey_index{0x150, 16};
inline constexpr Field my_addr_index{0x168, 8};
inline constexpr Field hop_limit{0x178, 8};
inline constexpr Field dscp{0x1ba, 6};
}  // namespace dctc

}  // namespace verbsmith::card::mlx5::devx
