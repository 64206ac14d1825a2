// Typed forms of libibverbs' enums. Each member has the value of its C constant.
#pragma once

#include <infiniband/verbs.h>

#include "verbsmith/newer_verbs.hpp"
#include "verbsmith/reflection.hpp"

namespace verbsmith {

#define VERBSMITH_NODE_TYPE_MEMBERS(X) \
  X(unknown, IBV_NODE_UNKNOWN)         \
  X(channel_adapter, IBV_NODE_CA)      \
  X(network_switch, IBV_NODE_SWITCH)   \
  X(router, IBV_NODE_ROUTER)           \
  X(rnic, IBV_NODE_RNIC)               \
  X(usnic, IBV_NODE_USNIC)             \
  X(usnic_udp, IBV_NODE_USNIC_UDP)     \
  X(unspecified, IBV_NODE_UNSPECIFIED)
/// The kind of node that a device is.
/// Man: ibv_get_device_list(3).
VERBSMITH_ENUM(NodeType, VERBSMITH_NODE_TYPE_MEMBERS)

#define VERBSMITH_TRANSPORT_MEMBERS(X)  \
  X(unknown, IBV_TRANSPORT_UNKNOWN)     \
  X(infiniband, IBV_TRANSPORT_IB)       \
  X(iwarp, IBV_TRANSPORT_IWARP)         \
  X(usnic, IBV_TRANSPORT_USNIC)         \
  X(usnic_udp, IBV_TRANSPORT_USNIC_UDP) \
  X(unspecified, IBV_TRANSPORT_UNSPECIFIED)
/// The transport that a device speaks. RoCE counts as `infiniband`.
/// Man: ibv_get_device_list(3).
VERBSMITH_ENUM(Transport, VERBSMITH_TRANSPORT_MEMBERS)

#define VERBSMITH_PORT_STATE_MEMBERS(X) \
  X(nop, IBV_PORT_NOP)                  \
  X(down, IBV_PORT_DOWN)                \
  X(init, IBV_PORT_INIT)                \
  X(armed, IBV_PORT_ARMED)              \
  X(active, IBV_PORT_ACTIVE)            \
  X(active_defer, IBV_PORT_ACTIVE_DEFER)
/// A port's logical state. Data flows only once it is active.
/// Man: ibv_query_port(3).
VERBSMITH_ENUM(PortState, VERBSMITH_PORT_STATE_MEMBERS)

#define VERBSMITH_LINK_LAYER_MEMBERS(X)      \
  X(unspecified, IBV_LINK_LAYER_UNSPECIFIED) \
  X(infiniband, IBV_LINK_LAYER_INFINIBAND)   \
  X(ethernet, IBV_LINK_LAYER_ETHERNET)
/// What a port is cabled to.
/// Man: ibv_query_port(3).
VERBSMITH_ENUM(LinkLayer, VERBSMITH_LINK_LAYER_MEMBERS)

#define VERBSMITH_MTU_MEMBERS(X) \
  X(bytes_256, IBV_MTU_256)      \
  X(bytes_512, IBV_MTU_512)      \
  X(bytes_1024, IBV_MTU_1024)    \
  X(bytes_2048, IBV_MTU_2048)    \
  X(bytes_4096, IBV_MTU_4096)
/// The most payload bytes in one packet. `to_bytes` gives the number.
/// Man: ibv_query_port(3).
VERBSMITH_ENUM(Mtu, VERBSMITH_MTU_MEMBERS)

#define VERBSMITH_GID_TYPE_MEMBERS(X) \
  X(infiniband, IBV_GID_TYPE_IB)      \
  X(roce_v1, IBV_GID_TYPE_ROCE_V1)    \
  X(roce_v2, IBV_GID_TYPE_ROCE_V2)
/// The protocol of a slot in the GID table.
/// Man: ibv_query_gid_ex(3).
VERBSMITH_ENUM(GidType, VERBSMITH_GID_TYPE_MEMBERS)

#define VERBSMITH_ATOMIC_SUPPORT_MEMBERS(X) \
  X(none, IBV_ATOMIC_NONE)                  \
  X(device, IBV_ATOMIC_HCA)                 \
  X(global, IBV_ATOMIC_GLOB)
/// Whether atomics are atomic among this device's QPs only, or towards the CPUs too.
/// Man: ibv_query_device(3).
VERBSMITH_ENUM(AtomicSupport, VERBSMITH_ATOMIC_SUPPORT_MEMBERS)

#define VERBSMITH_QP_TYPE_MEMBERS(X) \
  X(rc, IBV_QPT_RC)                  \
  X(uc, IBV_QPT_UC)                  \
  X(ud, IBV_QPT_UD)                  \
  X(raw_packet, IBV_QPT_RAW_PACKET)  \
  X(xrc_send, IBV_QPT_XRC_SEND)      \
  X(xrc_recv, IBV_QPT_XRC_RECV)      \
  X(driver, IBV_QPT_DRIVER)
/// A QP's transport service.
/// Man: ibv_create_qp_ex(3).
VERBSMITH_ENUM(QpType, VERBSMITH_QP_TYPE_MEMBERS)

#define VERBSMITH_QP_STATE_MEMBERS(X) \
  X(reset, IBV_QPS_RESET)             \
  X(init, IBV_QPS_INIT)               \
  X(rtr, IBV_QPS_RTR)                 \
  X(rts, IBV_QPS_RTS)                 \
  X(sqd, IBV_QPS_SQD)                 \
  X(sqe, IBV_QPS_SQE)                 \
  X(error, IBV_QPS_ERR)               \
  X(unknown, IBV_QPS_UNKNOWN)
/// The states of a QP. It receives from `rtr` on, and sends in `rts`.
/// Man: ibv_modify_qp(3).
VERBSMITH_ENUM(QpState, VERBSMITH_QP_STATE_MEMBERS)

#define VERBSMITH_MIGRATION_STATE_MEMBERS(X) \
  X(migrated, IBV_MIG_MIGRATED)              \
  X(rearm, IBV_MIG_REARM)                    \
  X(armed, IBV_MIG_ARMED)
/// The states of automatic path migration.
/// Man: ibv_modify_qp(3).
VERBSMITH_ENUM(MigrationState, VERBSMITH_MIGRATION_STATE_MEMBERS)

#define VERBSMITH_OPCODE_MEMBERS(X)                   \
  X(write, IBV_WR_RDMA_WRITE)                         \
  X(write_with_immediate, IBV_WR_RDMA_WRITE_WITH_IMM) \
  X(send, IBV_WR_SEND)                                \
  X(send_with_immediate, IBV_WR_SEND_WITH_IMM)        \
  X(read, IBV_WR_RDMA_READ)                           \
  X(compare_swap, IBV_WR_ATOMIC_CMP_AND_SWP)          \
  X(fetch_add, IBV_WR_ATOMIC_FETCH_AND_ADD)           \
  X(local_invalidate, IBV_WR_LOCAL_INV)               \
  X(bind_window, IBV_WR_BIND_MW)                      \
  X(send_with_invalidate, IBV_WR_SEND_WITH_INV)       \
  X(tso, IBV_WR_TSO)                                  \
  X(flush, newer::IBV_WR_FLUSH)                       \
  X(atomic_write, IBV_WR_ATOMIC_WRITE)
/// What a request on a send queue does.
/// Man: ibv_post_send(3).
VERBSMITH_ENUM(Opcode, VERBSMITH_OPCODE_MEMBERS)

#define VERBSMITH_COMPLETION_OPCODE_MEMBERS(X)            \
  X(send, IBV_WC_SEND)                                    \
  X(write, IBV_WC_RDMA_WRITE)                             \
  X(read, IBV_WC_RDMA_READ)                               \
  X(compare_swap, IBV_WC_COMP_SWAP)                       \
  X(fetch_add, IBV_WC_FETCH_ADD)                          \
  X(bind_window, IBV_WC_BIND_MW)                          \
  X(local_invalidate, IBV_WC_LOCAL_INV)                   \
  X(tso, IBV_WC_TSO)                                      \
  X(flush, newer::IBV_WC_FLUSH)                           \
  X(atomic_write, IBV_WC_ATOMIC_WRITE)                    \
  X(recv, IBV_WC_RECV)                                    \
  X(recv_write_with_immediate, IBV_WC_RECV_RDMA_WITH_IMM) \
  X(tag_add, IBV_WC_TM_ADD)                               \
  X(tag_delete, IBV_WC_TM_DEL)                            \
  X(tag_sync, IBV_WC_TM_SYNC)                             \
  X(tag_recv, IBV_WC_TM_RECV)                             \
  X(no_tag, IBV_WC_TM_NO_TAG)
/// The kind of request that a completion is for.
/// Man: ibv_poll_cq(3).
VERBSMITH_ENUM(CompletionOpcode, VERBSMITH_COMPLETION_OPCODE_MEMBERS)

#define VERBSMITH_STATUS_MEMBERS(X)                       \
  X(success, IBV_WC_SUCCESS)                              \
  X(local_length_error, IBV_WC_LOC_LEN_ERR)               \
  X(local_qp_operation_error, IBV_WC_LOC_QP_OP_ERR)       \
  X(local_eec_operation_error, IBV_WC_LOC_EEC_OP_ERR)     \
  X(local_protection_error, IBV_WC_LOC_PROT_ERR)          \
  X(flushed, IBV_WC_WR_FLUSH_ERR)                         \
  X(window_bind_error, IBV_WC_MW_BIND_ERR)                \
  X(bad_response, IBV_WC_BAD_RESP_ERR)                    \
  X(local_access_error, IBV_WC_LOC_ACCESS_ERR)            \
  X(remote_invalid_request, IBV_WC_REM_INV_REQ_ERR)       \
  X(remote_access_error, IBV_WC_REM_ACCESS_ERR)           \
  X(remote_operation_error, IBV_WC_REM_OP_ERR)            \
  X(retry_exceeded, IBV_WC_RETRY_EXC_ERR)                 \
  X(rnr_retry_exceeded, IBV_WC_RNR_RETRY_EXC_ERR)         \
  X(local_rdd_violation, IBV_WC_LOC_RDD_VIOL_ERR)         \
  X(remote_invalid_rd_request, IBV_WC_REM_INV_RD_REQ_ERR) \
  X(remote_aborted, IBV_WC_REM_ABORT_ERR)                 \
  X(invalid_eec_number, IBV_WC_INV_EECN_ERR)              \
  X(invalid_eec_state, IBV_WC_INV_EEC_STATE_ERR)          \
  X(fatal_error, IBV_WC_FATAL_ERR)                        \
  X(response_timeout, IBV_WC_RESP_TIMEOUT_ERR)            \
  X(general_error, IBV_WC_GENERAL_ERR)                    \
  X(tag_matching_error, IBV_WC_TM_ERR)                    \
  X(rendezvous_incomplete, IBV_WC_TM_RNDV_INCOMPLETE)
/// How a work request ended. It is not an errno. `meaning` and `likely_causes` explain each.
/// Man: ibv_poll_cq(3).
VERBSMITH_ENUM(Status, VERBSMITH_STATUS_MEMBERS)

#define VERBSMITH_EVENT_TYPE_MEMBERS(X)                     \
  X(cq_error, IBV_EVENT_CQ_ERR)                             \
  X(qp_fatal, IBV_EVENT_QP_FATAL)                           \
  X(qp_request_error, IBV_EVENT_QP_REQ_ERR)                 \
  X(qp_access_error, IBV_EVENT_QP_ACCESS_ERR)               \
  X(communication_established, IBV_EVENT_COMM_EST)          \
  X(send_queue_drained, IBV_EVENT_SQ_DRAINED)               \
  X(path_migrated, IBV_EVENT_PATH_MIG)                      \
  X(path_migration_error, IBV_EVENT_PATH_MIG_ERR)           \
  X(device_fatal, IBV_EVENT_DEVICE_FATAL)                   \
  X(port_active, IBV_EVENT_PORT_ACTIVE)                     \
  X(port_error, IBV_EVENT_PORT_ERR)                         \
  X(lid_change, IBV_EVENT_LID_CHANGE)                       \
  X(pkey_change, IBV_EVENT_PKEY_CHANGE)                     \
  X(sm_change, IBV_EVENT_SM_CHANGE)                         \
  X(srq_error, IBV_EVENT_SRQ_ERR)                           \
  X(srq_limit_reached, IBV_EVENT_SRQ_LIMIT_REACHED)         \
  X(qp_last_request_reached, IBV_EVENT_QP_LAST_WQE_REACHED) \
  X(client_reregister, IBV_EVENT_CLIENT_REREGISTER)         \
  X(gid_change, IBV_EVENT_GID_CHANGE)                       \
  X(wq_fatal, IBV_EVENT_WQ_FATAL)                           \
  X(device_speed_change, newer::IBV_EVENT_DEVICE_SPEED_CHANGE)
/// The kinds of asynchronous event.
/// Man: ibv_get_async_event(3).
VERBSMITH_ENUM(EventType, VERBSMITH_EVENT_TYPE_MEMBERS)

#define VERBSMITH_SRQ_TYPE_MEMBERS(X) \
  X(basic, IBV_SRQT_BASIC)            \
  X(xrc, IBV_SRQT_XRC)                \
  X(tag_matching, IBV_SRQT_TM)
/// The kinds of shared receive queue.
/// Man: ibv_create_srq_ex(3).
VERBSMITH_ENUM(SrqType, VERBSMITH_SRQ_TYPE_MEMBERS)

#define VERBSMITH_WINDOW_TYPE_MEMBERS(X) \
  X(type_1, IBV_MW_TYPE_1)               \
  X(type_2, IBV_MW_TYPE_2)
/// A type 1 window belongs to its PD. A type 2 window is tied to the QP that binds it, and can be
/// invalidated.
/// Man: ibv_alloc_mw(3).
VERBSMITH_ENUM(WindowType, VERBSMITH_WINDOW_TYPE_MEMBERS)

#define VERBSMITH_WORK_QUEUE_STATE_MEMBERS(X) \
  X(reset, IBV_WQS_RESET)                     \
  X(ready, IBV_WQS_RDY)                       \
  X(error, IBV_WQS_ERR)                       \
  X(unknown, IBV_WQS_UNKNOWN)
/// The states of a work queue. It receives in `ready`.
/// Man: ibv_modify_wq(3).
VERBSMITH_ENUM(WorkQueueState, VERBSMITH_WORK_QUEUE_STATE_MEMBERS)

#define VERBSMITH_FLOW_TYPE_MEMBERS(X)           \
  X(normal, IBV_FLOW_ATTR_NORMAL)                \
  X(all_default, IBV_FLOW_ATTR_ALL_DEFAULT)      \
  X(multicast_default, IBV_FLOW_ATTR_MC_DEFAULT) \
  X(sniffer, IBV_FLOW_ATTR_SNIFFER)
/// Which frames a flow rule takes: those that match, those that no rule takes, or a copy of all.
/// Man: ibv_create_flow(3).
VERBSMITH_ENUM(FlowType, VERBSMITH_FLOW_TYPE_MEMBERS)

#define VERBSMITH_ADVICE_MEMBERS(X)                      \
  X(prefetch, IBV_ADVISE_MR_ADVICE_PREFETCH)             \
  X(prefetch_write, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE) \
  X(prefetch_no_fault, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
/// How on-demand pages are to be prefetched.
/// Man: ibv_advise_mr(3).
VERBSMITH_ENUM(Advice, VERBSMITH_ADVICE_MEMBERS)

#define VERBSMITH_COUNTER_KIND_MEMBERS(X) \
  X(packets, IBV_COUNTER_PACKETS)         \
  X(bytes, IBV_COUNTER_BYTES)
/// What a flow counter adds up.
/// Man: ibv_attach_counters_point_flow(3).
VERBSMITH_ENUM(CounterKind, VERBSMITH_COUNTER_KIND_MEMBERS)

#define VERBSMITH_COUNTED_UNIT_MEMBERS(X)    \
  X(requests, newer::IBV_COMP_CNTR_TYPE_WRS) \
  X(bytes, newer::IBV_COMP_CNTR_TYPE_BYTES)
/// What a completion counter adds up.
/// Man: ibv_create_comp_cntr(3).
VERBSMITH_ENUM(CountedUnit, VERBSMITH_COUNTED_UNIT_MEMBERS)

#define VERBSMITH_MEMORY_TYPE_MEMBERS(X)         \
  X(volatile_memory, newer::IBV_TPH_MEM_TYPE_VM) \
  X(persistent_memory, newer::IBV_TPH_MEM_TYPE_PM)
/// The kind of memory that a DMA handle steers data to.
/// Man: ibv_alloc_dmah(3).
VERBSMITH_ENUM(MemoryType, VERBSMITH_MEMORY_TYPE_MEMBERS)

#define VERBSMITH_FORK_STATUS_MEMBERS(X) \
  X(disabled, IBV_FORK_DISABLED)         \
  X(enabled, IBV_FORK_ENABLED)           \
  X(unneeded, IBV_FORK_UNNEEDED)
/// Whether registered memory is protected across fork(). It is `unneeded` where the kernel sees to that.
/// Man: ibv_is_fork_initialized(3).
VERBSMITH_ENUM(ForkStatus, VERBSMITH_FORK_STATUS_MEMBERS)

}  // namespace verbsmith
