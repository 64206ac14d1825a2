// The functions that the soft device does not offer. Left to the real libraries they would crash on a soft
// context, so each fails here with EOPNOTSUPP, in the way that its manual page gives for failure.

#include <sys/types.h>

#include <cerrno>

#include "preload/export.hpp"

extern "C" {

[[gnu::used]] static int refuse_with_errno() { return errno = EOPNOTSUPP; }

[[gnu::used]] static ssize_t refuse_with_minus_one() {
  errno = EOPNOTSUPP;
  return -1;
}

[[gnu::used]] static void* refuse_with_null() {
  errno = EOPNOTSUPP;
  return nullptr;
}

[[gnu::used]] static int succeed() { return 0; }
}

#define REFUSE(result, version, ...) VERBSMITH_ALIASES(refuse_with_##result, version, __VA_ARGS__)

// No page is pinned, so a fork needs no protection; and there are no drivers to register.
VERBSMITH_ALIASES(succeed, "IBVERBS_1.1", ibv_dofork_range, ibv_dontfork_range, ibv_register_driver)

// libmlx5: all but opening and querying a device.
REFUSE(null, "MLX5_1.1", mlx5dv_create_cq)
REFUSE(errno, "MLX5_1.2", mlx5dv_init_obj, mlx5dv_set_context_attr)
REFUSE(null, "MLX5_1.3", mlx5dv_create_qp, mlx5dv_create_wq)
REFUSE(errno, "MLX5_1.4", mlx5dv_get_clock_info)
REFUSE(null, "MLX5_1.5", mlx5dv_create_flow_action_esp)
REFUSE(errno, "MLX5_1.6", mlx5dv_destroy_flow_matcher)
REFUSE(null, "MLX5_1.6", mlx5dv_create_flow, mlx5dv_create_flow_matcher)
REFUSE(errno, "MLX5_1.7", mlx5dv_devx_free_uar, mlx5dv_devx_general_cmd, mlx5dv_devx_obj_destroy,
       mlx5dv_devx_obj_modify, mlx5dv_devx_obj_query, mlx5dv_devx_query_eqn, mlx5dv_devx_umem_dereg)
REFUSE(null, "MLX5_1.7", mlx5dv_create_flow_action_modify_header, mlx5dv_create_flow_action_packet_reformat,
       mlx5dv_devx_alloc_uar, mlx5dv_devx_obj_create, mlx5dv_devx_umem_reg)
REFUSE(errno, "MLX5_1.8", mlx5dv_devx_cq_modify, mlx5dv_devx_cq_query, mlx5dv_devx_ind_tbl_modify,
       mlx5dv_devx_ind_tbl_query, mlx5dv_devx_qp_modify, mlx5dv_devx_qp_query, mlx5dv_devx_srq_modify,
       mlx5dv_devx_srq_query, mlx5dv_devx_wq_modify, mlx5dv_devx_wq_query)
REFUSE(errno, "MLX5_1.9", mlx5dv_devx_destroy_cmd_comp, mlx5dv_devx_get_async_cmd_comp,
       mlx5dv_devx_obj_query_async)
REFUSE(null, "MLX5_1.9", mlx5dv_devx_create_cmd_comp)
REFUSE(errno, "MLX5_1.10", mlx5dv_destroy_mkey, mlx5dv_dr_action_destroy, mlx5dv_dr_domain_destroy,
       mlx5dv_dr_domain_sync, mlx5dv_dr_matcher_destroy, mlx5dv_dr_rule_destroy, mlx5dv_dr_table_destroy)
REFUSE(null, "MLX5_1.10", mlx5dv_alloc_dm, mlx5dv_create_mkey, mlx5dv_dr_action_create_dest_ibv_qp,
       mlx5dv_dr_action_create_dest_table, mlx5dv_dr_action_create_dest_vport, mlx5dv_dr_action_create_drop,
       mlx5dv_dr_action_create_flow_counter, mlx5dv_dr_action_create_modify_header,
       mlx5dv_dr_action_create_packet_reformat, mlx5dv_dr_action_create_tag, mlx5dv_dr_domain_create,
       mlx5dv_dr_matcher_create, mlx5dv_dr_rule_create, mlx5dv_dr_table_create, mlx5dv_qp_ex_from_ibv_qp_ex)
REFUSE(errno, "MLX5_1.11", mlx5dv_devx_destroy_event_channel, mlx5dv_devx_subscribe_devx_event,
       mlx5dv_devx_subscribe_devx_event_fd)
REFUSE(minus_one, "MLX5_1.11", mlx5dv_devx_get_event)
REFUSE(null, "MLX5_1.11", mlx5dv_devx_create_event_channel)
REFUSE(errno, "MLX5_1.12", mlx5dv_dr_action_modify_flow_meter, mlx5dv_dump_dr_domain, mlx5dv_dump_dr_matcher,
       mlx5dv_dump_dr_rule, mlx5dv_dump_dr_table, mlx5dv_free_var)
REFUSE(null, "MLX5_1.12", mlx5dv_alloc_var, mlx5dv_dr_action_create_flow_meter)
REFUSE(errno, "MLX5_1.13", mlx5dv_pp_free)
REFUSE(null, "MLX5_1.13", mlx5dv_pp_alloc)
REFUSE(errno, "MLX5_1.14", mlx5dv_dr_domain_set_reclaim_device_memory, mlx5dv_modify_qp_lag_port,
       mlx5dv_query_qp_lag_port)
REFUSE(null, "MLX5_1.14", mlx5dv_dr_action_create_default_miss)
REFUSE(null, "MLX5_1.15", mlx5dv_dr_action_create_dest_devx_tir)
REFUSE(null, "MLX5_1.16", mlx5dv_dr_action_create_dest_array, mlx5dv_dr_action_create_flow_sampler)
REFUSE(errno, "MLX5_1.17", mlx5dv_dr_action_modify_aso, mlx5dv_modify_qp_sched_elem,
       mlx5dv_modify_qp_udp_sport, mlx5dv_sched_leaf_destroy, mlx5dv_sched_leaf_modify,
       mlx5dv_sched_node_destroy, mlx5dv_sched_node_modify)
REFUSE(null, "MLX5_1.17", mlx5dv_dr_action_create_aso, mlx5dv_dr_action_create_pop_vlan,
       mlx5dv_dr_action_create_push_vlan, mlx5dv_sched_leaf_create, mlx5dv_sched_node_create)
REFUSE(errno, "MLX5_1.18", mlx5dv_reserved_qpn_alloc, mlx5dv_reserved_qpn_dealloc)
REFUSE(errno, "MLX5_1.19", _mlx5dv_query_port)
REFUSE(null, "MLX5_1.19", mlx5dv_devx_umem_reg_ex, mlx5dv_dm_map_op_addr)
REFUSE(errno, "MLX5_1.20", _mlx5dv_mkey_check, mlx5dv_dr_domain_allow_duplicate_rules, mlx5dv_map_ah_to_qp,
       mlx5dv_qp_cancel_posted_send_wrs)
REFUSE(errno, "MLX5_1.21", mlx5dv_crypto_login, mlx5dv_crypto_login_query_state, mlx5dv_crypto_logout,
       mlx5dv_dci_stream_id_reset, mlx5dv_dek_destroy, mlx5dv_dek_query, mlx5dv_dr_matcher_set_layout,
       mlx5dv_vfio_get_events_fd, mlx5dv_vfio_process_events)
REFUSE(null, "MLX5_1.21", mlx5dv_dek_create, mlx5dv_dr_action_create_dest_ib_port,
       mlx5dv_get_vfio_device_list)
REFUSE(errno, "MLX5_1.22", mlx5dv_dr_aso_other_domain_link, mlx5dv_dr_aso_other_domain_unlink)
REFUSE(errno, "MLX5_1.23", mlx5dv_devx_destroy_eq, mlx5dv_devx_free_msi_vector)
REFUSE(null, "MLX5_1.23", mlx5dv_devx_alloc_msi_vector, mlx5dv_devx_create_eq)
REFUSE(errno, "MLX5_1.24", mlx5dv_crypto_login_destroy, mlx5dv_crypto_login_query,
       mlx5dv_destroy_steering_anchor)
REFUSE(null, "MLX5_1.24", mlx5dv_create_steering_anchor, mlx5dv_crypto_login_create,
       mlx5dv_dr_action_create_dest_root_table)
REFUSE(errno, "MLX5_1.25", mlx5dv_get_data_direct_sysfs_path)
REFUSE(null, "MLX5_1.25", mlx5dv_reg_dmabuf_mr)
REFUSE(null, "MLX5_1.25.1", __mlx5dv_create_flow)
REFUSE(minus_one, "MLX5_1.26", mlx5dv_devx_uar_export_dmabuf_fd)
REFUSE(errno, "MLX5_1.27", _mlx5dv_get_export_sizes, mlx5dv_devx_obj_export, mlx5dv_devx_obj_unimport,
       mlx5dv_devx_umem_export, mlx5dv_devx_umem_unimport, mlx5dv_var_export, mlx5dv_var_unimport)
REFUSE(null, "MLX5_1.27", mlx5dv_devx_obj_import, mlx5dv_devx_umem_import, mlx5dv_var_import)

// What vendor libraries such as libefa import from libibverbs. Programs link them, so they must load,
// though they never find a device of theirs. The version of these symbols differs between releases.
VERBSMITH_UNVERSIONED_ALIASES(succeed, verbs_register_driver_34)
__asm__(
    ".irpc tens, 56789\n.irpc ones, 0123456789\n"  // the name ends in a release's number
    ".globl verbs_register_driver_\\tens\\ones\n.set verbs_register_driver_\\tens\\ones, succeed\n"
    ".endr\n.endr");
VERBSMITH_UNVERSIONED_ALIASES(refuse_with_null, _verbs_init_and_alloc_context, verbs_open_device,
                              ibv_wr_opcode_str, ibv_dmabuf_heap_cc_shared_init)
VERBSMITH_UNVERSIONED_ALIASES(
    refuse_with_errno, __ioctl_final_num_attrs, __verbs_log, execute_ioctl, ibv_cmd_advise_mr,
    ibv_cmd_alloc_dm, ibv_cmd_alloc_dmah, ibv_cmd_alloc_mw, ibv_cmd_alloc_pd, ibv_cmd_attach_mcast,
    ibv_cmd_close_xrcd, ibv_cmd_create_ah, ibv_cmd_create_comp_cntr, ibv_cmd_create_counters,
    ibv_cmd_create_cq, ibv_cmd_create_cq_ex, ibv_cmd_create_cq_ex2, ibv_cmd_create_flow,
    ibv_cmd_create_flow_action_esp, ibv_cmd_create_qp, ibv_cmd_create_qp_ex, ibv_cmd_create_qp_ex2,
    ibv_cmd_create_rwq_ind_table, ibv_cmd_create_srq, ibv_cmd_create_srq_ex, ibv_cmd_create_wq,
    ibv_cmd_dealloc_mw, ibv_cmd_dealloc_pd, ibv_cmd_dereg_mr, ibv_cmd_destroy_ah, ibv_cmd_destroy_comp_cntr,
    ibv_cmd_destroy_counters, ibv_cmd_destroy_cq, ibv_cmd_destroy_flow, ibv_cmd_destroy_flow_action,
    ibv_cmd_destroy_qp, ibv_cmd_destroy_rwq_ind_table, ibv_cmd_destroy_srq, ibv_cmd_destroy_wq,
    ibv_cmd_detach_mcast, ibv_cmd_export_dmabuf_fd, ibv_cmd_free_dm, ibv_cmd_free_dmah, ibv_cmd_get_context,
    ibv_cmd_inc_comp_cntr, ibv_cmd_inc_err_comp_cntr, ibv_cmd_modify_cq, ibv_cmd_modify_flow_action_esp,
    ibv_cmd_modify_qp, ibv_cmd_modify_qp_ex, ibv_cmd_modify_srq, ibv_cmd_modify_wq, ibv_cmd_open_qp,
    ibv_cmd_open_xrcd, ibv_cmd_poll_cq, ibv_cmd_post_recv, ibv_cmd_post_send, ibv_cmd_post_srq_recv,
    ibv_cmd_qp_attach_comp_cntr, ibv_cmd_query_comp_cntr_caps, ibv_cmd_query_context,
    ibv_cmd_query_device_any, ibv_cmd_query_mr, ibv_cmd_query_port, ibv_cmd_query_port_speed,
    ibv_cmd_query_qp, ibv_cmd_query_srq, ibv_cmd_read_comp_cntr, ibv_cmd_read_counters,
    ibv_cmd_read_err_comp_cntr, ibv_cmd_reg_dm_mr, ibv_cmd_reg_dmabuf_mr, ibv_cmd_reg_mr, ibv_cmd_reg_mr_ex,
    ibv_cmd_req_notify_cq, ibv_cmd_rereg_mr, ibv_cmd_resize_cq, ibv_cmd_set_comp_cntr,
    ibv_cmd_set_err_comp_cntr, ibv_dmabuf_heap_alloc, ibv_dmabuf_heap_destroy, ibv_dmabuf_heap_free,
    ibv_read_ibdev_sysfs_file, verbs_init_cq, verbs_set_ops, verbs_uninit_context)

extern "C" {
bool verbs_allow_disassociate_destroy = false;
}
