// The functions of libibverbs that reach a device, as X(name, symbol, symbol version).
#pragma once

#include <infiniband/verbs.h>

#include "abi/newer_verbs.hpp"

#define VERBSMITH_VERBS_FUNCTIONS(X)                                     \
  X(ack_async_event, ibv_ack_async_event, "IBVERBS_1.1")                 \
  X(ack_cq_events, ibv_ack_cq_events, "IBVERBS_1.1")                     \
  X(alloc_buf, ibv_alloc_buf, "IBVERBS_1.17")                            \
  X(alloc_dmah, ibv_alloc_dmah, "IBVERBS_1.15")                          \
  X(alloc_pd, ibv_alloc_pd, "IBVERBS_1.1")                               \
  X(attach_mcast, ibv_attach_mcast, "IBVERBS_1.1")                       \
  X(close_device, ibv_close_device, "IBVERBS_1.1")                       \
  X(create_ah, ibv_create_ah, "IBVERBS_1.1")                             \
  X(create_ah_from_wc, ibv_create_ah_from_wc, "IBVERBS_1.1")             \
  X(create_comp_channel, ibv_create_comp_channel, "IBVERBS_1.0")         \
  X(create_comp_cntr, ibv_create_comp_cntr, "IBVERBS_1.18")              \
  X(create_cq, ibv_create_cq, "IBVERBS_1.1")                             \
  X(create_qp, ibv_create_qp, "IBVERBS_1.1")                             \
  X(create_srq, ibv_create_srq, "IBVERBS_1.1")                           \
  X(dealloc_dmah, ibv_dealloc_dmah, "IBVERBS_1.15")                      \
  X(dealloc_pd, ibv_dealloc_pd, "IBVERBS_1.1")                           \
  X(dereg_mr, ibv_dereg_mr, "IBVERBS_1.1")                               \
  X(destroy_ah, ibv_destroy_ah, "IBVERBS_1.1")                           \
  X(destroy_comp_channel, ibv_destroy_comp_channel, "IBVERBS_1.0")       \
  X(destroy_comp_cntr, ibv_destroy_comp_cntr, "IBVERBS_1.18")            \
  X(destroy_cq, ibv_destroy_cq, "IBVERBS_1.1")                           \
  X(destroy_qp, ibv_destroy_qp, "IBVERBS_1.1")                           \
  X(destroy_srq, ibv_destroy_srq, "IBVERBS_1.1")                         \
  X(detach_mcast, ibv_detach_mcast, "IBVERBS_1.1")                       \
  X(dm_export_dmabuf_fd, ibv_dm_export_dmabuf_fd, "IBVERBS_1.16")        \
  X(export_buf_dmabuf_fd, ibv_export_buf_dmabuf_fd, "IBVERBS_1.18")      \
  X(fork_init, ibv_fork_init, "IBVERBS_1.1")                             \
  X(free_buf, ibv_free_buf, "IBVERBS_1.17")                              \
  X(free_device_list, ibv_free_device_list, "IBVERBS_1.1")               \
  X(get_async_event, ibv_get_async_event, "IBVERBS_1.1")                 \
  X(get_cq_event, ibv_get_cq_event, "IBVERBS_1.1")                       \
  X(get_device_guid, ibv_get_device_guid, "IBVERBS_1.1")                 \
  X(get_device_index, ibv_get_device_index, "IBVERBS_1.9")               \
  X(get_device_list, ibv_get_device_list, "IBVERBS_1.1")                 \
  X(get_device_name, ibv_get_device_name, "IBVERBS_1.1")                 \
  X(get_pkey_index, ibv_get_pkey_index, "IBVERBS_1.5")                   \
  X(import_device, ibv_import_device, "IBVERBS_1.10")                    \
  X(import_dm, ibv_import_dm, "IBVERBS_1.13")                            \
  X(import_mr, ibv_import_mr, "IBVERBS_1.10")                            \
  X(import_pd, ibv_import_pd, "IBVERBS_1.10")                            \
  X(inc_comp_cntr, ibv_inc_comp_cntr, "IBVERBS_1.18")                    \
  X(inc_err_comp_cntr, ibv_inc_err_comp_cntr, "IBVERBS_1.18")            \
  X(init_ah_from_wc, ibv_init_ah_from_wc, "IBVERBS_1.1")                 \
  X(is_fork_initialized, ibv_is_fork_initialized, "IBVERBS_1.13")        \
  X(modify_qp, ibv_modify_qp, "IBVERBS_1.1")                             \
  X(modify_srq, ibv_modify_srq, "IBVERBS_1.1")                           \
  X(open_device, ibv_open_device, "IBVERBS_1.1")                         \
  X(qp_attach_comp_cntr, ibv_qp_attach_comp_cntr, "IBVERBS_1.18")        \
  X(qp_to_qp_ex, ibv_qp_to_qp_ex, "IBVERBS_1.6")                         \
  X(query_comp_cntr_caps, _ibv_query_comp_cntr_caps, "IBVERBS_1.18")     \
  X(query_device, ibv_query_device, "IBVERBS_1.1")                       \
  X(query_ece, ibv_query_ece, "IBVERBS_1.10")                            \
  X(query_gid, ibv_query_gid, "IBVERBS_1.1")                             \
  X(query_gid_ex, _ibv_query_gid_ex, "IBVERBS_1.11")                     \
  X(query_gid_table, _ibv_query_gid_table, "IBVERBS_1.11")               \
  X(query_pkey, ibv_query_pkey, "IBVERBS_1.1")                           \
  X(query_port, ibv_query_port, "IBVERBS_1.1")                           \
  X(query_port_speed, ibv_query_port_speed, "IBVERBS_1.16")              \
  X(query_qp, ibv_query_qp, "IBVERBS_1.1")                               \
  X(query_qp_data_in_order, ibv_query_qp_data_in_order, "IBVERBS_1.14")  \
  X(query_srq, ibv_query_srq, "IBVERBS_1.1")                             \
  X(read_comp_cntr, ibv_read_comp_cntr, "IBVERBS_1.18")                  \
  X(read_err_comp_cntr, ibv_read_err_comp_cntr, "IBVERBS_1.18")          \
  X(reg_buf_mr, ibv_reg_buf_mr, "IBVERBS_1.17")                          \
  X(reg_dmabuf_mr, ibv_reg_dmabuf_mr, "IBVERBS_1.12")                    \
  X(reg_mr, ibv_reg_mr, "IBVERBS_1.1")                                   \
  X(reg_mr_ex, ibv_reg_mr_ex, "IBVERBS_1.15")                            \
  X(reg_mr_iova, ibv_reg_mr_iova, "IBVERBS_1.7")                         \
  X(reg_mr_iova2, ibv_reg_mr_iova2, "IBVERBS_1.8")                       \
  X(rereg_mr, ibv_rereg_mr, "IBVERBS_1.1")                               \
  X(resize_cq, ibv_resize_cq, "IBVERBS_1.1")                             \
  X(resolve_eth_l2_from_gid, ibv_resolve_eth_l2_from_gid, "IBVERBS_1.1") \
  X(set_comp_cntr, ibv_set_comp_cntr, "IBVERBS_1.18")                    \
  X(set_ece, ibv_set_ece, "IBVERBS_1.10")                                \
  X(set_err_comp_cntr, ibv_set_err_comp_cntr, "IBVERBS_1.18")            \
  X(unimport_dm, ibv_unimport_dm, "IBVERBS_1.13")                        \
  X(unimport_mr, ibv_unimport_mr, "IBVERBS_1.10")                        \
  X(unimport_pd, ibv_unimport_pd, "IBVERBS_1.10")
