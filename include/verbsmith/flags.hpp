// Typed forms of libibverbs' bit masks. Each member has the value of its C constant.
#pragma once

#include <infiniband/verbs.h>

#include "verbsmith/newer_verbs.hpp"
#include "verbsmith/reflection.hpp"

namespace verbsmith {

#define VERBSMITH_ACCESS_MEMBERS(X)                       \
  X(local_write, IBV_ACCESS_LOCAL_WRITE)                  \
  X(remote_write, IBV_ACCESS_REMOTE_WRITE)                \
  X(remote_read, IBV_ACCESS_REMOTE_READ)                  \
  X(remote_atomic, IBV_ACCESS_REMOTE_ATOMIC)              \
  X(window_bind, IBV_ACCESS_MW_BIND)                      \
  X(zero_based, IBV_ACCESS_ZERO_BASED)                    \
  X(on_demand, IBV_ACCESS_ON_DEMAND)                      \
  X(huge_pages, IBV_ACCESS_HUGETLB)                       \
  X(flush_global, newer::IBV_ACCESS_FLUSH_GLOBAL)         \
  X(flush_persistent, newer::IBV_ACCESS_FLUSH_PERSISTENT) \
  X(relaxed_ordering, IBV_ACCESS_RELAXED_ORDERING)
/// What the device and its peers may do with memory, and how it is registered. `remote_write` and
/// `remote_atomic` need `local_write` too.
/// Man: ibv_reg_mr(3).
VERBSMITH_FLAGS(Access, std::uint32_t, VERBSMITH_ACCESS_MEMBERS)

#define VERBSMITH_SEND_FLAGS_MEMBERS(X) \
  X(fence, IBV_SEND_FENCE)              \
  X(signaled, IBV_SEND_SIGNALED)        \
  X(solicited, IBV_SEND_SOLICITED)      \
  X(inline_data, IBV_SEND_INLINE)       \
  X(ip_checksum, IBV_SEND_IP_CSUM)
/// The options of one request on a send queue.
/// Man: ibv_post_send(3).
VERBSMITH_FLAGS(SendFlags, std::uint32_t, VERBSMITH_SEND_FLAGS_MEMBERS)

#define VERBSMITH_COMPLETION_FLAGS_MEMBERS(X) \
  X(grh, IBV_WC_GRH)                          \
  X(with_immediate, IBV_WC_WITH_IMM)          \
  X(ip_checksum_ok, IBV_WC_IP_CSUM_OK)        \
  X(with_invalidate, IBV_WC_WITH_INV)         \
  X(tag_sync_required, IBV_WC_TM_SYNC_REQ)    \
  X(tag_match, IBV_WC_TM_MATCH)               \
  X(tag_data_valid, IBV_WC_TM_DATA_VALID)
/// What came with a received message.
/// Man: ibv_poll_cq(3).
VERBSMITH_FLAGS(CompletionFlags, std::uint32_t, VERBSMITH_COMPLETION_FLAGS_MEMBERS)

#define VERBSMITH_COMPLETION_FIELDS_MEMBERS(X)                \
  X(byte_len, IBV_WC_EX_WITH_BYTE_LEN)                        \
  X(immediate, IBV_WC_EX_WITH_IMM)                            \
  X(qp_num, IBV_WC_EX_WITH_QP_NUM)                            \
  X(src_qp, IBV_WC_EX_WITH_SRC_QP)                            \
  X(slid, IBV_WC_EX_WITH_SLID)                                \
  X(sl, IBV_WC_EX_WITH_SL)                                    \
  X(dlid_path_bits, IBV_WC_EX_WITH_DLID_PATH_BITS)            \
  X(timestamp, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)           \
  X(cvlan, IBV_WC_EX_WITH_CVLAN)                              \
  X(flow_tag, IBV_WC_EX_WITH_FLOW_TAG)                        \
  X(tag_info, IBV_WC_EX_WITH_TM_INFO)                         \
  X(wallclock, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK) \
  X(standard, IBV_WC_STANDARD_FLAGS)
/// What the entries of an extended CQ carry besides id, status, opcode, flags and vendor error.
/// Man: ibv_create_cq_ex(3).
VERBSMITH_FLAGS(CompletionFields, std::uint64_t, VERBSMITH_COMPLETION_FIELDS_MEMBERS)

#define VERBSMITH_CQ_FLAGS_MEMBERS(X)                    \
  X(single_threaded, IBV_CREATE_CQ_ATTR_SINGLE_THREADED) \
  X(ignore_overrun, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)
/// The options of an extended CQ.
/// Man: ibv_create_cq_ex(3).
VERBSMITH_FLAGS(CqFlags, std::uint32_t, VERBSMITH_CQ_FLAGS_MEMBERS)

#define VERBSMITH_OPERATIONS_MEMBERS(X)                       \
  X(write, IBV_QP_EX_WITH_RDMA_WRITE)                         \
  X(write_with_immediate, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM) \
  X(send, IBV_QP_EX_WITH_SEND)                                \
  X(send_with_immediate, IBV_QP_EX_WITH_SEND_WITH_IMM)        \
  X(read, IBV_QP_EX_WITH_RDMA_READ)                           \
  X(compare_swap, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP)          \
  X(fetch_add, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)           \
  X(local_invalidate, IBV_QP_EX_WITH_LOCAL_INV)               \
  X(bind_window, IBV_QP_EX_WITH_BIND_MW)                      \
  X(send_with_invalidate, IBV_QP_EX_WITH_SEND_WITH_INV)       \
  X(tso, IBV_QP_EX_WITH_TSO)                                  \
  X(flush, newer::IBV_QP_EX_WITH_FLUSH)                       \
  X(atomic_write, IBV_QP_EX_WITH_ATOMIC_WRITE)
/// What the batches of an extended QP may hold.
/// Man: ibv_wr_post(3).
VERBSMITH_FLAGS(Operations, std::uint64_t, VERBSMITH_OPERATIONS_MEMBERS)

#define VERBSMITH_PLACEMENT_MEMBERS(X) \
  X(global, newer::IBV_FLUSH_GLOBAL)   \
  X(persistent, newer::IBV_FLUSH_PERSISTENT)
/// How far a FLUSH takes earlier writes: to where all of the peer's readers see them, or to persistent
/// memory.
/// Man: ibv_wr_post(3).
VERBSMITH_FLAGS(FlushPlacement, std::uint8_t, VERBSMITH_PLACEMENT_MEMBERS)

#define VERBSMITH_COUNTED_OPERATIONS_MEMBERS(X)                      \
  X(send, newer::IBV_QP_ATTACH_COMP_CNTR_OP_SEND)                    \
  X(recv, newer::IBV_QP_ATTACH_COMP_CNTR_OP_RECV)                    \
  X(read, newer::IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ)               \
  X(remote_read, newer::IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ) \
  X(write, newer::IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE)             \
  X(remote_write, newer::IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE)
/// What a completion counter counts of a QP. The remote operations are those that its peer starts.
/// Man: ibv_qp_attach_comp_cntr(3).
VERBSMITH_FLAGS(CountedOperations, std::uint32_t, VERBSMITH_COUNTED_OPERATIONS_MEMBERS)

#define VERBSMITH_QP_FLAGS_MEMBERS(X)                            \
  X(block_multicast_loopback, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB) \
  X(scatter_fcs, IBV_QP_CREATE_SCATTER_FCS)                      \
  X(cvlan_stripping, IBV_QP_CREATE_CVLAN_STRIPPING)              \
  X(source_qp_num, IBV_QP_CREATE_SOURCE_QPN)                     \
  X(pci_write_end_padding, IBV_QP_CREATE_PCI_WRITE_END_PADDING)
/// The options that a QP is created with.
/// Man: ibv_create_qp_ex(3).
VERBSMITH_FLAGS(QpFlags, std::uint32_t, VERBSMITH_QP_FLAGS_MEMBERS)

#define VERBSMITH_WORK_QUEUE_FLAGS_MEMBERS(X)      \
  X(cvlan_stripping, IBV_WQ_FLAGS_CVLAN_STRIPPING) \
  X(scatter_fcs, IBV_WQ_FLAGS_SCATTER_FCS)         \
  X(delay_drop, IBV_WQ_FLAGS_DELAY_DROP)           \
  X(pci_write_end_padding, IBV_WQ_FLAGS_PCI_WRITE_END_PADDING)
/// The options that a work queue is created with.
/// Man: ibv_create_wq(3).
VERBSMITH_FLAGS(WorkQueueFlags, std::uint32_t, VERBSMITH_WORK_QUEUE_FLAGS_MEMBERS)

#define VERBSMITH_HASH_FIELDS_MEMBERS(X)    \
  X(src_ipv4, IBV_RX_HASH_SRC_IPV4)         \
  X(dst_ipv4, IBV_RX_HASH_DST_IPV4)         \
  X(src_ipv6, IBV_RX_HASH_SRC_IPV6)         \
  X(dst_ipv6, IBV_RX_HASH_DST_IPV6)         \
  X(src_port_tcp, IBV_RX_HASH_SRC_PORT_TCP) \
  X(dst_port_tcp, IBV_RX_HASH_DST_PORT_TCP) \
  X(src_port_udp, IBV_RX_HASH_SRC_PORT_UDP) \
  X(dst_port_udp, IBV_RX_HASH_DST_PORT_UDP) \
  X(ipsec_spi, IBV_RX_HASH_IPSEC_SPI)       \
  X(inner, IBV_RX_HASH_INNER)
/// The header fields that RSS hashes. With `inner` they are those of the packet inside a tunnel.
/// Man: ibv_create_qp_ex(3).
VERBSMITH_FLAGS(HashFields, std::uint64_t, VERBSMITH_HASH_FIELDS_MEMBERS)

#define VERBSMITH_FLOW_FLAGS_MEMBERS(X)       \
  X(dont_trap, IBV_FLOW_ATTR_FLAGS_DONT_TRAP) \
  X(egress, IBV_FLOW_ATTR_FLAGS_EGRESS)
/// The options of a flow rule.
/// Man: ibv_create_flow(3).
VERBSMITH_FLAGS(FlowFlags, std::uint32_t, VERBSMITH_FLOW_FLAGS_MEMBERS)

#define VERBSMITH_DEVICE_FEATURES_MEMBERS(X)                    \
  X(resize_max_wr, IBV_DEVICE_RESIZE_MAX_WR)                    \
  X(bad_pkey_counter, IBV_DEVICE_BAD_PKEY_CNTR)                 \
  X(bad_qkey_counter, IBV_DEVICE_BAD_QKEY_CNTR)                 \
  X(raw_multicast, IBV_DEVICE_RAW_MULTI)                        \
  X(auto_path_migration, IBV_DEVICE_AUTO_PATH_MIG)              \
  X(change_port, IBV_DEVICE_CHANGE_PHY_PORT)                    \
  X(ud_port_enforce, IBV_DEVICE_UD_AV_PORT_ENFORCE)             \
  X(current_qp_state, IBV_DEVICE_CURR_QP_STATE_MOD)             \
  X(shutdown_port, IBV_DEVICE_SHUTDOWN_PORT)                    \
  X(init_type, IBV_DEVICE_INIT_TYPE)                            \
  X(port_active_event, IBV_DEVICE_PORT_ACTIVE_EVENT)            \
  X(system_image_guid, IBV_DEVICE_SYS_IMAGE_GUID)               \
  X(rc_rnr_nak, IBV_DEVICE_RC_RNR_NAK_GEN)                      \
  X(srq_resize, IBV_DEVICE_SRQ_RESIZE)                          \
  X(n_notify_cq, IBV_DEVICE_N_NOTIFY_CQ)                        \
  X(memory_window, IBV_DEVICE_MEM_WINDOW)                       \
  X(ud_ip_checksum, IBV_DEVICE_UD_IP_CSUM)                      \
  X(xrc, IBV_DEVICE_XRC)                                        \
  X(memory_extensions, IBV_DEVICE_MEM_MGT_EXTENSIONS)           \
  X(memory_window_2a, IBV_DEVICE_MEM_WINDOW_TYPE_2A)            \
  X(memory_window_2b, IBV_DEVICE_MEM_WINDOW_TYPE_2B)            \
  X(rc_ip_checksum, IBV_DEVICE_RC_IP_CSUM)                      \
  X(raw_ip_checksum, IBV_DEVICE_RAW_IP_CSUM)                    \
  X(flow_steering, IBV_DEVICE_MANAGED_FLOW_STEERING)            \
  X(raw_scatter_fcs, IBV_DEVICE_RAW_SCATTER_FCS)                \
  X(pci_write_end_padding, IBV_DEVICE_PCI_WRITE_END_PADDING)    \
  X(flush_global, newer::IB_UVERBS_DEVICE_FLUSH_GLOBAL)         \
  X(flush_persistent, newer::IB_UVERBS_DEVICE_FLUSH_PERSISTENT) \
  X(atomic_write, newer::IB_UVERBS_DEVICE_ATOMIC_WRITE)         \
  X(dma_bounce, IBV_DEVICE_CC_DMA_BOUNCE)
/// What `Context::features` reports.
/// Man: ibv_query_device_ex(3).
VERBSMITH_FLAGS(DeviceFeatures, std::uint64_t, VERBSMITH_DEVICE_FEATURES_MEMBERS)

}  // namespace verbsmith
