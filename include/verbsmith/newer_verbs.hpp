// The types and constants of libibverbs that are newer than release 44, the oldest that we build with.
//
// rdma-core's headers state no version, so nothing here depends on what they declare. Their structs are
// only named, which agrees with any release, and `newer` has the same layouts and values under names of its
// own. They are ABI, and so never change.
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

inline constexpr int IBV_EVENT_DEVICE_SPEED_CHANGE = 20;
inline constexpr std::uint32_t IBV_ODP_SUPPORT_FLUSH = 1 << 6;
inline constexpr std::uint32_t IBV_ODP_SUPPORT_ATOMIC_WRITE = 1 << 7;
inline constexpr std::uint32_t IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC = 1 << 2;

// Bits of `device_cap_flags_ex` that the kernel names, and libibverbs passes on.
inline constexpr std::uint64_t IB_UVERBS_DEVICE_FLUSH_GLOBAL = 1ULL << 38;
inline constexpr std::uint64_t IB_UVERBS_DEVICE_FLUSH_PERSISTENT = 1ULL << 39;
inline constexpr std::uint64_t IB_UVERBS_DEVICE_ATOMIC_WRITE = 1ULL << 40;

inline constexpr std::uint32_t IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS = 1 << 0;
inline constexpr std::uint32_t IBV_QUERY_QP_DATA_IN_ORDER_DEVICE_ONLY = 1 << 1;
inline constexpr std::uint32_t IBV_QUERY_QP_DATA_IN_ORDER_WHOLE_MSG = 1 << 0;
inline constexpr std::uint32_t IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES = 1 << 1;

inline constexpr std::uint64_t IBV_REG_MR_MASK_IOVA = 1 << 0;
inline constexpr std::uint64_t IBV_REG_MR_MASK_ADDR = 1 << 1;
inline constexpr std::uint64_t IBV_REG_MR_MASK_FD = 1 << 2;
inline constexpr std::uint64_t IBV_REG_MR_MASK_FD_OFFSET = 1 << 3;
inline constexpr std::uint64_t IBV_REG_MR_MASK_DMAH = 1 << 4;
inline constexpr std::uint64_t IBV_REG_MR_MASK_BUF = 1 << 5;

inline constexpr std::uint32_t IBV_DMAH_INIT_ATTR_MASK_CPU_ID = 1 << 0;
inline constexpr std::uint32_t IBV_DMAH_INIT_ATTR_MASK_PH = 1 << 1;
inline constexpr std::uint32_t IBV_DMAH_INIT_ATTR_MASK_TPH_MEM_TYPE = 1 << 2;
inline constexpr int IBV_TPH_MEM_TYPE_VM = 0;
inline constexpr int IBV_TPH_MEM_TYPE_PM = 1;

inline constexpr int IBV_COMP_CNTR_TYPE_WRS = 0;
inline constexpr int IBV_COMP_CNTR_TYPE_BYTES = 1;
inline constexpr std::uint32_t IBV_QP_ATTACH_COMP_CNTR_OP_SEND = 1 << 0;
inline constexpr std::uint32_t IBV_QP_ATTACH_COMP_CNTR_OP_RECV = 1 << 1;
inline constexpr std::uint32_t IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ = 1 << 2;
inline constexpr std::uint32_t IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ = 1 << 3;
inline constexpr std::uint32_t IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE = 1 << 4;
inline constexpr std::uint32_t IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE = 1 << 5;

/// `ibv_mr_init_attr`. A member after `comp_mask` counts only if the mask names it.
struct MrInitAttr {
  using Native = ibv_mr_init_attr;
  std::size_t length = 0;
  int access = 0;
  std::uint64_t comp_mask = 0;
  std::uint64_t iova = 0;
  void* addr = nullptr;
  int fd = 0;
  std::uint64_t fd_offset = 0;
  ibv_dmah* dmah = nullptr;
  ibv_buf* buf = nullptr;
};

/// `ibv_dmah`.
struct Dmah {
  using Native = ibv_dmah;
  ibv_context* context = nullptr;
};

/// `ibv_dmah_init_attr`.
struct DmahInitAttr {
  using Native = ibv_dmah_init_attr;
  std::uint32_t comp_mask = 0;
  std::uint32_t cpu_id = 0;
  std::uint8_t ph = 0;
  std::uint8_t tph_mem_type = 0;
};

/// `ibv_comp_cntr`.
struct CompCntr {
  using Native = ibv_comp_cntr;
  ibv_context* context = nullptr;
  std::uint32_t handle = 0;
};

/// `ibv_comp_cntr_caps`.
struct CompCntrCaps {
  using Native = ibv_comp_cntr_caps;
  std::uint64_t max_value = 0;
  std::uint32_t max_counters = 0;
  std::uint32_t supported_qp_attach_ops = 0;
};

/// `ibv_comp_cntr_init_attr`.
struct CompCntrInitAttr {
  using Native = ibv_comp_cntr_init_attr;
  std::uint32_t comp_mask = 0;
  std::uint32_t type = 0;
  std::uint32_t flags = 0;
};

/// `ibv_qp_attach_comp_cntr_attr`.
struct QpAttachCompCntrAttr {
  using Native = ibv_qp_attach_comp_cntr_attr;
  std::uint32_t comp_mask = 0;
  std::uint32_t op_mask = 0;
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
