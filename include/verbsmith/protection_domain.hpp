// The scope within which queues and memory may be used together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "verbsmith/address.hpp"
#include "verbsmith/dma_handle.hpp"
#include "verbsmith/flags.hpp"
#include "verbsmith/handle.hpp"
#include "verbsmith/memory_region.hpp"
#include "verbsmith/slice.hpp"

namespace verbsmith {

struct ParentDomainOptions;
struct QpOptions;
struct SrqOptions;
struct WorkQueueOptions;

/// For the calls of ProtectionDomain that register host memory.
struct RegisterOptions {
  /// The address by which work requests name the first byte: by default its own, or 0 if `zero_based`.
  std::optional<std::uint64_t> iova{};
  /// Held until the region is deregistered; typically the owner of the memory.
  Parents keep_alive{};
  /// Hints for the device's accesses to the region, which holds the handle.
  DmaHandle dma_handle{};
};

namespace detail {
template <typename Values>
inline constexpr Access usual_access =
    std::is_const_v<typename SpanOf<Values>::element_type> ? Access::none : Access::local_write;
}  // namespace detail

/// A PD or a parent domain, which a Context makes. What is created in it keeps it alive.
/// Man: ibv_alloc_pd(3).
class ProtectionDomain : public Handle<ProtectionDomain, ibv_pd> {
 public:
  using Handle::Handle;

  /// The context that created it.
  [[nodiscard]] Context context() const;
  /// What `Context::import_pd` takes.
  /// Man: ibv_import_pd(3).
  [[nodiscard]] std::uint32_t handle() const { return checked()->handle; }

  /// A region that owns its memory, which is zeroed and page-aligned; in huge pages if `access` says so.
  /// Where `fork_status()` is `disabled`, a forked child lacks these pages, so that the parent keeps them.
  /// Throws: ENOMEM if the pages cannot be mapped, or exceed the memlock limit.
  /// Man: ibv_reg_mr(3).
  [[nodiscard]] MemoryRegion allocate(std::size_t size, Access access = Access::local_write,
                                      RegisterOptions options = {}) const;

  /// A region over the caller's memory, which must outlive it. It must be mapped, unless it is `on_demand`,
  /// and writable if `access` lets the device write.
  /// Throws: ENOMEM if it exceeds the memlock limit. EINVAL if the DMA handle is of another context.
  /// Man: ibv_reg_mr(3).
  [[nodiscard]] MemoryRegion register_memory(const void* address, std::size_t size,
                                             Access access = Access::local_write,
                                             RegisterOptions options = {}) const;
  [[nodiscard]] MemoryRegion register_memory(std::span<std::byte> memory, Access access = Access::local_write,
                                             RegisterOptions options = {}) const;
  /// A region over the values of a contiguous container or a view, which must neither move nor go while the
  /// region lives. By default the device may write to them, unless they are const.
  /// Throws: ENOMEM if it exceeds the memlock limit. EINVAL if the DMA handle is of another context.
  /// Man: ibv_reg_mr(3).
  template <detail::Container Values>
  [[nodiscard]] MemoryRegion register_memory(Values&& values, Access access = detail::usual_access<Values>,
                                             RegisterOptions options = {}) const {
    const std::span view(std::forward<Values>(values));
    return register_memory(view.data(), view.size_bytes(), access, std::move(options));
  }
  /// A temporary container would be freed while the device can reach it.
  template <typename Values>
    requires(detail::Container<const Values&> && !detail::Container<Values>)
  void register_memory(Values&& values, Access access = {}, RegisterOptions options = {}) const = delete;
  /// A region from ibv_reg_mr_ex's struct. `parents` are the handles of the buffer and the DMA handle, and
  /// the memory's owner.
  /// Throws: EBADF if the mask names a null buffer or DMA handle. EINVAL if that handle is of another
  /// context.
  /// Man: ibv_reg_mr_ex(3).
  [[nodiscard]] MemoryRegion register_memory(newer::MrInitAttr attributes, Parents parents) const;
  /// Memory of the kind that the provider chooses, not yet registered.
  /// Man: ibv_alloc_buf(3).
  [[nodiscard]] ProviderBuffer allocate_buffer(std::size_t size) const;
  /// A region over part of `buffer`, which must be of this very PD. The region holds it.
  /// Man: ibv_reg_buf_mr(3).
  [[nodiscard]] MemoryRegion register_buffer(const ProviderBuffer& buffer, std::size_t offset,
                                             std::size_t size, Access access = Access::local_write) const;
  /// The whole address space, paged on demand: a slice's offset is then its address. It needs a device with
  /// implicit ODP.
  /// Man: ibv_reg_mr(3).
  [[nodiscard]] MemoryRegion register_address_space(Access access = Access::local_write) const;
  /// A region over part of a dma-buf, whose first byte requests name as `iova`. The descriptor stays the
  /// caller's, who may close it. `offset` and `iova` must lie at the same place in their pages. The soft
  /// device takes a dma-buf that can be mapped, or a memfd.
  /// Throws: EBADF if the descriptor is not open.
  /// EINVAL if it is no dma-buf, or the part exceeds it. EOPNOTSUPP if the device takes no dma-bufs.
  /// Man: ibv_reg_mr(3).
  [[nodiscard]] MemoryRegion register_dmabuf(int descriptor, std::uint64_t offset, std::size_t size,
                                             Access access = Access::local_write,
                                             std::uint64_t iova = 0) const;
  /// A region over part of `memory`, which it holds. The device requires `Access::zero_based`.
  /// Throws: EINVAL if `memory` is of another context.
  /// Man: ibv_reg_dm_mr(3).
  [[nodiscard]] MemoryRegion register_device_memory(const DeviceMemory& memory, std::uint64_t offset,
                                                    std::size_t size,
                                                    Access access = Access::local_write |
                                                                    Access::zero_based) const;
  /// A region that reads as zeros and discards what is written.
  /// Man: ibv_alloc_null_mr(3).
  [[nodiscard]] MemoryRegion create_null_region() const;
  /// The region with that `handle()` in the PD that this one shares. Its creator deregisters it.
  /// Man: ibv_import_mr(3).
  [[nodiscard]] MemoryRegion import_region(std::uint32_t handle) const;
  /// Asks for on-demand pages ahead of their use. `flags` may be IBV_ADVISE_MR_FLAG_FLUSH, to wait for them.
  /// Man: ibv_advise_mr(3).
  void advise(Advice advice, Slices slices, std::uint32_t flags = 0) const;
  /// A memory window that is not yet bound.
  /// Man: ibv_alloc_mw(3).
  [[nodiscard]] MemoryWindow create_window(WindowType type) const;

  /// A QP in `reset`, which keeps its CQs and its SRQ alive. Follow it with `connect` or `activate`.
  /// Throws: EINVAL for the type `xrc_recv`, or if a CQ or the SRQ is of another context.
  /// Man: ibv_create_qp_ex(3).
  [[nodiscard]] QueuePair create_qp(const QpOptions& options) const;
  /// A QP in `reset`, from rdma-core's struct. `parents` are the handles of the CQs and the SRQ. The capacity
  /// granted is passed back.
  /// Throws: EINVAL if a CQ is missing, or a CQ or the SRQ is of another context.
  /// Man: ibv_create_qp(3).
  [[nodiscard]] QueuePair create_qp(ibv_qp_init_attr& attributes, Parents parents) const;
  /// A basic, XRC or tag-matching SRQ, as the options say.
  /// Throws: EINVAL if they ask for both XRC and tags, or an object that the type needs is missing or of
  /// another context.
  /// Man: ibv_create_srq_ex(3).
  [[nodiscard]] SharedReceiveQueue create_srq(const SrqOptions& options) const;
  /// A basic SRQ from rdma-core's struct. The capacity granted is passed back.
  /// Man: ibv_create_srq(3).
  [[nodiscard]] SharedReceiveQueue create_srq(ibv_srq_init_attr& attributes) const;
  /// A work queue in `reset`.
  /// Throws: EINVAL if its CQ is missing, or of another context.
  /// Man: ibv_create_wq(3).
  [[nodiscard]] WorkQueue create_work_queue(const WorkQueueOptions& options) const;

  /// The route from `source` to the port of `peer`.
  /// Throws: ENODATA if it needs a source GID and the port has none.
  /// Man: ibv_create_ah(3).
  [[nodiscard]] AddressHandle create_address_handle(const QpAddress& peer, const Source& source = {}) const;
  /// An address handle for an address vector, such as `Context::route_to` and `Context::route_back` make.
  /// Man: ibv_create_ah(3).
  [[nodiscard]] AddressHandle create_address_handle(ibv_ah_attr route) const;

  /// This domain together with a thread domain or an allocator. It serves wherever a PD does.
  /// Man: ibv_alloc_parent_domain(3).
  [[nodiscard]] ProtectionDomain create_parent_domain(const ParentDomainOptions& options) const;
};

}  // namespace verbsmith
