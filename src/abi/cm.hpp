// The functions of librdmacm that reach a device, as X(name, symbol, symbol version).
#pragma once

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include <cstring>

// What older headers lack.
#ifndef RAI_SA
enum { RAI_SA = 0x10, RAI_DNS = 0x20 };
#endif
extern "C" {
int rdma_resolve_addrinfo(rdma_cm_id* id, const char* node, const char* service, const rdma_addrinfo* hints);
int rdma_query_addrinfo(rdma_cm_id* id, rdma_addrinfo** info);
}

namespace verbsmith::abi {

constexpr int addrinfo_resolved = 16;

/// An event's type as a number: in older headers the newer types lie outside the range of the enum.
inline int type_of(const rdma_cm_event& event) noexcept {
  int type = 0;
  std::memcpy(&type, &event.event, sizeof type);
  return type;
}

inline void set_type(rdma_cm_event& event, int type) noexcept {
  std::memcpy(&event.event, &type, sizeof type);
}

}  // namespace verbsmith::abi

#define VERBSMITH_CM_FUNCTIONS(X)                                    \
  X(accept, rdma_accept, "RDMACM_1.0")                               \
  X(ack_cm_event, rdma_ack_cm_event, "RDMACM_1.0")                   \
  X(bind_addr, rdma_bind_addr, "RDMACM_1.0")                         \
  X(connect, rdma_connect, "RDMACM_1.0")                             \
  X(create_ep, rdma_create_ep, "RDMACM_1.0")                         \
  X(create_event_channel, rdma_create_event_channel, "RDMACM_1.0")   \
  X(create_id, rdma_create_id, "RDMACM_1.0")                         \
  X(create_qp, rdma_create_qp, "RDMACM_1.0")                         \
  X(create_qp_ex, rdma_create_qp_ex, "RDMACM_1.0")                   \
  X(create_srq, rdma_create_srq, "RDMACM_1.0")                       \
  X(create_srq_ex, rdma_create_srq_ex, "RDMACM_1.0")                 \
  X(destroy_ep, rdma_destroy_ep, "RDMACM_1.0")                       \
  X(destroy_event_channel, rdma_destroy_event_channel, "RDMACM_1.0") \
  X(destroy_id, rdma_destroy_id, "RDMACM_1.0")                       \
  X(destroy_qp, rdma_destroy_qp, "RDMACM_1.0")                       \
  X(destroy_srq, rdma_destroy_srq, "RDMACM_1.0")                     \
  X(disconnect, rdma_disconnect, "RDMACM_1.0")                       \
  X(establish, rdma_establish, "RDMACM_1.2")                         \
  X(free_devices, rdma_free_devices, "RDMACM_1.0")                   \
  X(freeaddrinfo, rdma_freeaddrinfo, "RDMACM_1.0")                   \
  X(get_cm_event, rdma_get_cm_event, "RDMACM_1.0")                   \
  X(get_devices, rdma_get_devices, "RDMACM_1.0")                     \
  X(get_dst_port, rdma_get_dst_port, "RDMACM_1.0")                   \
  X(get_remote_ece, rdma_get_remote_ece, "RDMACM_1.3")               \
  X(get_request, rdma_get_request, "RDMACM_1.0")                     \
  X(get_src_port, rdma_get_src_port, "RDMACM_1.0")                   \
  X(getaddrinfo, rdma_getaddrinfo, "RDMACM_1.0")                     \
  X(init_qp_attr, rdma_init_qp_attr, "RDMACM_1.2")                   \
  X(join_multicast, rdma_join_multicast, "RDMACM_1.0")               \
  X(join_multicast_ex, rdma_join_multicast_ex, "RDMACM_1.1")         \
  X(leave_multicast, rdma_leave_multicast, "RDMACM_1.0")             \
  X(listen, rdma_listen, "RDMACM_1.0")                               \
  X(migrate_id, rdma_migrate_id, "RDMACM_1.0")                       \
  X(notify, rdma_notify, "RDMACM_1.0")                               \
  X(query_addrinfo, rdma_query_addrinfo, "RDMACM_1.4")               \
  X(reject, rdma_reject, "RDMACM_1.0")                               \
  X(reject_ece, rdma_reject_ece, "RDMACM_1.3")                       \
  X(resolve_addr, rdma_resolve_addr, "RDMACM_1.0")                   \
  X(resolve_addrinfo, rdma_resolve_addrinfo, "RDMACM_1.4")           \
  X(resolve_route, rdma_resolve_route, "RDMACM_1.0")                 \
  X(set_local_ece, rdma_set_local_ece, "RDMACM_1.3")                 \
  X(set_option, rdma_set_option, "RDMACM_1.0")
