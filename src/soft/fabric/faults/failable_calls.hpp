// The names that the rule `verb:name=` takes.
#pragma once

#include <array>
#include <string_view>
#include <utility>

namespace verbsmith::soft {

/// Every function that can fail on hardware. The extended form of a verb goes by the plain one's name.
inline constexpr std::string_view failable_calls =
    "ibv_advise_mr ibv_alloc_buf ibv_alloc_dm ibv_alloc_dmah ibv_alloc_mw ibv_alloc_parent_domain "
    "ibv_alloc_pd ibv_alloc_td ibv_attach_mcast ibv_bind_mw ibv_close_xrcd ibv_create_ah "
    "ibv_create_comp_channel ibv_create_comp_cntr ibv_create_cq ibv_create_flow ibv_create_qp "
    "ibv_create_rwq_ind_table ibv_create_srq ibv_create_wq ibv_dealloc_dmah ibv_dealloc_mw ibv_dealloc_pd "
    "ibv_dealloc_td ibv_dereg_mr ibv_destroy_ah ibv_destroy_comp_channel ibv_destroy_comp_cntr "
    "ibv_destroy_cq ibv_destroy_flow ibv_destroy_qp ibv_destroy_rwq_ind_table ibv_destroy_srq "
    "ibv_destroy_wq ibv_detach_mcast ibv_dm_export_dmabuf_fd ibv_export_buf_dmabuf_fd ibv_fork_init "
    "ibv_free_dm ibv_get_async_event ibv_get_cq_event ibv_get_device_list ibv_get_pkey_index "
    "ibv_get_srq_num ibv_import_device ibv_import_dm ibv_import_mr ibv_import_pd ibv_inc_comp_cntr "
    "ibv_inc_err_comp_cntr ibv_init_ah_from_wc ibv_memcpy_from_dm ibv_memcpy_to_dm ibv_modify_cq "
    "ibv_modify_qp ibv_modify_qp_rate_limit ibv_modify_srq ibv_modify_wq ibv_open_device ibv_open_qp "
    "ibv_open_xrcd ibv_poll_cq ibv_post_recv ibv_post_send ibv_post_srq_ops ibv_post_srq_recv "
    "ibv_post_wq_recv ibv_qp_attach_comp_cntr ibv_query_comp_cntr_caps ibv_query_device ibv_query_ece "
    "ibv_query_gid ibv_query_gid_table ibv_query_pkey ibv_query_port ibv_query_port_speed ibv_query_qp "
    "ibv_query_rt_values_ex ibv_query_srq ibv_read_comp_cntr ibv_read_err_comp_cntr ibv_reg_mr "
    "ibv_req_notify_cq ibv_rereg_mr ibv_resize_cq ibv_resolve_eth_l2_from_gid ibv_set_comp_cntr ibv_set_ece "
    "ibv_set_err_comp_cntr mlx5dv_open_device mlx5dv_query_device rdma_accept rdma_bind_addr rdma_connect "
    "rdma_create_ep rdma_create_event_channel rdma_create_id rdma_create_qp rdma_create_srq rdma_destroy_id "
    "rdma_disconnect rdma_establish rdma_get_cm_event rdma_get_devices rdma_get_remote_ece rdma_get_request "
    "rdma_getaddrinfo rdma_init_qp_attr rdma_join_multicast rdma_leave_multicast rdma_listen "
    "rdma_migrate_id rdma_notify rdma_query_addrinfo rdma_reject rdma_resolve_addr rdma_resolve_addrinfo "
    "rdma_resolve_route rdma_set_local_ece rdma_set_option";

/// The name under which rules count a call.
constexpr std::string_view plain_form_of(std::string_view call) noexcept {
  constexpr auto forms = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"ibv_create_ah_from_wc", "ibv_create_ah"},
      {"ibv_create_cq_ex", "ibv_create_cq"},
      {"ibv_create_qp_ex", "ibv_create_qp"},
      {"ibv_create_srq_ex", "ibv_create_srq"},
      {"ibv_next_poll", "ibv_poll_cq"},
      {"ibv_query_device_ex", "ibv_query_device"},
      {"ibv_query_gid_ex", "ibv_query_gid"},
      {"ibv_reg_buf_mr", "ibv_reg_mr"},
      {"ibv_reg_dm_mr", "ibv_reg_mr"},
      {"ibv_reg_dmabuf_mr", "ibv_reg_mr"},
      {"ibv_reg_mr_ex", "ibv_reg_mr"},
      {"ibv_reg_mr_iova", "ibv_reg_mr"},
      {"ibv_reg_mr_iova2", "ibv_reg_mr"},
      {"ibv_start_poll", "ibv_poll_cq"},
      {"ibv_wr_complete", "ibv_post_send"},
      {"rdma_create_qp_ex", "rdma_create_qp"},
      {"rdma_create_srq_ex", "rdma_create_srq"},
      {"rdma_join_multicast_ex", "rdma_join_multicast"},
      {"rdma_reject_ece", "rdma_reject"},
  });
  for (const auto& [form, plain] : forms) {
    if (form == call) return plain;
  }
  return call;
}

}  // namespace verbsmith::soft
