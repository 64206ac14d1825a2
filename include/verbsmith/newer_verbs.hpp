// The types and constants of libibverbs that are newer than release 44, the oldest that we build with.
//
// rdma-core's headers state no version, so nothing here depends on what they declare. Their structs are
// only named, which agrees with any release, and `newer` has the same layouts and values under names of its
// own. They are ABI, and so never change.
// Threads: any.
// Man: none.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

struct ibv_buf;
struct ibv_comp_cntr;
struct ibv_comp_cntr_caps;
struct ibv_comp_cntr_init_attr;
struct ibv_dmah;
struct ibv_dmah_init_attr;
struct ibv_mr_init_attr;
struct ibv_qp_attach_comp_cntr_attr;

#ifndef IBV_DEVICE_CC_DMA_BOUNCE
#define IBV_DEVICE_CC_DMA_BOUNCE (1ULL << 41)
#endif

namespace verbsmith::newer {

/// The asynchronous event for a change in a port's speed.
inline constexpr int IBV_EVENT_DEVICE_SPEED_CHANGE = 20;
/// A bit of the ODP capabilities: FLUSH works on on-demand memory.
inline constexpr std::uint32_t IBV_ODP_SUPPORT_FLUSH = 1 << 6;
/// A bit of the ODP capabilities: atomic writes work on on-demand memory.
inline constexpr std::uint32_t IBV_ODP_SUPPORT_ATOMIC_WRITE = 1 << 7;
/// The `comp_mask` bit behind `ParentDomainOptions::allow_unprotected_memory`.
inline constexpr std::uint32_t IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC = 1 << 2;

/// The opcode of a FLUSH.
inline constexpr int IBV_WR_FLUSH = 14;
/// That of its completion.
inline constexpr int IBV_WC_FLUSH = 8;
/// The bit of `send_ops_flags` that gives a QP `wr_flush`.
inline constexpr std::uint32_t IBV_QP_EX_WITH_FLUSH = 1 << 11;
/// Lets a peer flush to global visibility.
inline constexpr std::uint32_t IBV_ACCESS_FLUSH_GLOBAL = 1 << 8;
/// Lets a peer flush to persistent memory.
inline constexpr std::uint32_t IBV_ACCESS_FLUSH_PERSISTENT = 1 << 9;
/// A FLUSH's placement: global visibility.
inline constexpr std::uint8_t IBV_FLUSH_GLOBAL = 1 << 0;
/// A FLUSH's placement: persistent memory.
inline constexpr std::uint8_t IBV_FLUSH_PERSISTENT = 1 << 1;
/// A FLUSH's selectivity: the range that it names.
inline constexpr std::uint8_t IBV_FLUSH_RANGE = 0;
/// A FLUSH's selectivity: the whole region.
inline constexpr std::uint8_t IBV_FLUSH_MR = 1;

/// The type of `ibv_qp_ex::wr_flush`.
using FlushBuilder = void (*)(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address, std::size_t length,
                              std::uint8_t placement, std::uint8_t selectivity);

/// Where that member is. The QPs of a provider that has no FLUSH may end before it.
inline constexpr std::size_t wr_flush_offset = offsetof(ibv_qp_ex, wr_abort) + 2 * sizeof(FlushBuilder);

// Bits of `device_cap_flags_ex` that the kernel names, and libibverbs passes on.
/// The device can flush to global visibility.
inline constexpr std::uint64_t IB_UVERBS_DEVICE_FLUSH_GLOBAL = 1ULL << 38;
/// The device can flush to persistence.
inline constexpr std::uint64_t IB_UVERBS_DEVICE_FLUSH_PERSISTENT = 1ULL << 39;
/// The device has atomic writes.
inline constexpr std::uint64_t IB_UVERBS_DEVICE_ATOMIC_WRITE = 1ULL << 40;

/// A flag of `QueuePair::query_data_in_order`: return a mask, not 0 or 1.
inline constexpr std::uint32_t IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS = 1 << 0;
/// A flag of `QueuePair::query_data_in_order`: ask about the device alone, whatever the CPU does.
inline constexpr std::uint32_t IBV_QUERY_QP_DATA_IN_ORDER_DEVICE_ONLY = 1 << 1;
/// A result of `QueuePair::query_data_in_order`: the whole message is written in order.
inline constexpr std::uint32_t IBV_QUERY_QP_DATA_IN_ORDER_WHOLE_MSG = 1 << 0;
/// A result of `QueuePair::query_data_in_order`: each aligned 128 bytes are written in order.
inline constexpr std::uint32_t IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES = 1 << 1;

inline constexpr std::uint64_t IBV_REG_MR_MASK_IOVA = 1 << 0;  ///< `MrInitAttr::iova` is set
inline constexpr std::uint64_t IBV_REG_MR_MASK_ADDR = 1 << 1;  ///< `MrInitAttr::addr` is set
inline constexpr std::uint64_t IBV_REG_MR_MASK_FD = 1 << 2;    ///< `MrInitAttr::fd` is set
/// `MrInitAttr::fd_offset` is set.
inline constexpr std::uint64_t IBV_REG_MR_MASK_FD_OFFSET = 1 << 3;
inline constexpr std::uint64_t IBV_REG_MR_MASK_DMAH = 1 << 4;  ///< `MrInitAttr::dmah` is set
inline constexpr std::uint64_t IBV_REG_MR_MASK_BUF = 1 << 5;   ///< `MrInitAttr::buf` is set

/// `DmahInitAttr::cpu_id` is set.
inline constexpr std::uint32_t IBV_DMAH_INIT_ATTR_MASK_CPU_ID = 1 << 0;
/// `DmahInitAttr::ph` is set.
inline constexpr std::uint32_t IBV_DMAH_INIT_ATTR_MASK_PH = 1 << 1;
/// `DmahInitAttr::tph_mem_type` is set.
inline constexpr std::uint32_t IBV_DMAH_INIT_ATTR_MASK_TPH_MEM_TYPE = 1 << 2;
inline constexpr int IBV_TPH_MEM_TYPE_VM = 0;  ///< volatile memory
inline constexpr int IBV_TPH_MEM_TYPE_PM = 1;  ///< persistent memory

inline constexpr int IBV_COMP_CNTR_TYPE_WRS = 0;    ///< a completion counter counts requests
inline constexpr int IBV_COMP_CNTR_TYPE_BYTES = 1;  ///< a completion counter counts bytes
/// Counts the QP's sends.
inline constexpr std::uint32_t IBV_QP_ATTACH_COMP_CNTR_OP_SEND = 1 << 0;
/// Counts the QP's receives.
inline constexpr std::uint32_t IBV_QP_ATTACH_COMP_CNTR_OP_RECV = 1 << 1;
/// Counts the reads that the QP starts.
inline constexpr std::uint32_t IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ = 1 << 2;
/// Counts the reads that its peer starts.
inline constexpr std::uint32_t IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ = 1 << 3;
/// Counts the writes that the QP starts.
inline constexpr std::uint32_t IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE = 1 << 4;
/// Counts the writes that its peer starts.
inline constexpr std::uint32_t IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE = 1 << 5;

/// `ibv_mr_init_attr`. A member after `comp_mask` counts only if the mask names it.
struct MrInitAttr {
  /// The struct whose layout this is.
  using Native = ibv_mr_init_attr;
  std::size_t length = 0;       ///< in bytes
  int access = 0;               ///< ibv_access_flags
  std::uint64_t comp_mask = 0;  ///< IBV_REG_MR_MASK bits
  std::uint64_t iova = 0;       ///< the address by which requests name the first byte
  void* addr = nullptr;         ///< the memory, unless it is a dma-buf
  int fd = 0;                   ///< a dma-buf's descriptor
  std::uint64_t fd_offset = 0;  ///< where the region begins in the dma-buf
  ibv_dmah* dmah = nullptr;     ///< PCIe hints for the region
  ibv_buf* buf = nullptr;       ///< the provider buffer that `addr` lies in
};

/// `ibv_dmah`.
struct Dmah {
  /// The struct whose layout this is.
  using Native = ibv_dmah;
  ibv_context* context = nullptr;  ///< the one that created it
};

/// `ibv_dmah_init_attr`.
struct DmahInitAttr {
  /// The struct whose layout this is.
  using Native = ibv_dmah_init_attr;
  std::uint32_t comp_mask = 0;    ///< IBV_DMAH_INIT_ATTR_MASK bits
  std::uint32_t cpu_id = 0;       ///< the CPU whose cache the data is steered to
  std::uint8_t ph = 0;            ///< PCIe's processing hint, 0 to 3
  std::uint8_t tph_mem_type = 0;  ///< an IBV_TPH_MEM_TYPE constant
};

/// `ibv_comp_cntr`.
struct CompCntr {
  /// The struct whose layout this is.
  using Native = ibv_comp_cntr;
  ibv_context* context = nullptr;  ///< the one that created it
  std::uint32_t handle = 0;        ///< the kernel's number for it
};

/// `ibv_comp_cntr_caps`.
struct CompCntrCaps {
  /// The struct whose layout this is.
  using Native = ibv_comp_cntr_caps;
  std::uint64_t max_value = 0;                ///< the highest count
  std::uint32_t max_counters = 0;             ///< how many counters there can be
  std::uint32_t supported_qp_attach_ops = 0;  ///< IBV_QP_ATTACH_COMP_CNTR_OP bits
};

/// `ibv_comp_cntr_init_attr`.
struct CompCntrInitAttr {
  /// The struct whose layout this is.
  using Native = ibv_comp_cntr_init_attr;
  std::uint32_t comp_mask = 0;  ///< must be 0
  std::uint32_t type = 0;       ///< an IBV_COMP_CNTR_TYPE constant
  std::uint32_t flags = 0;      ///< must be 0
};

/// `ibv_qp_attach_comp_cntr_attr`.
struct QpAttachCompCntrAttr {
  /// The struct whose layout this is.
  using Native = ibv_qp_attach_comp_cntr_attr;
  std::uint32_t comp_mask = 0;  ///< must be 0
  std::uint32_t op_mask = 0;    ///< IBV_QP_ATTACH_COMP_CNTR_OP bits
};

/// One of these structs, as libibverbs takes it.
template <typename Layout>
[[nodiscard]] typename Layout::Native* native_of(Layout& layout) noexcept {
  return reinterpret_cast<typename Layout::Native*>(&layout);
}

/// The members of one of libibverbs' structs: `layout_of<CompCntr>(counter).handle`.
template <typename Layout>
[[nodiscard]] Layout& layout_of(typename Layout::Native* native) noexcept {
  return *reinterpret_cast<Layout*>(native);
}

}  // namespace verbsmith::newer
