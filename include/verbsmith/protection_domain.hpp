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
#include "verbsmith/slice.hpp"

namespace verbsmith {

struct ParentDomainOptions;
struct QpOptions;
struct SrqOptions;
struct WorkQueueOptions;

struct RegisterOptions {
  /// The address by which work requests name the first byte: by default its own, or 0 if `zero_based`.
  std::optional<std::uint64_t> iova{};
  /// Held until the region is deregistered; typically the owner of the memory.
  Parents keep_alive{};
  /// Hints for the device's accesses to the region, which holds the handle.
  DmaHandle dma_handle{};
};

class ProtectionDomain : public Handle<ProtectionDomain, ibv_pd> {
 public:
  using Handle::Handle;

  [[nodiscard]] Context context() const;
  [[nodiscard]] std::uint32_t handle() const { return checked()->handle; }

  /// A region that owns its memory, which is zeroed and page-aligned; in huge pages if `access` says so.
  /// Where `fork_status()` is `disabled`, a forked child lacks these pages, so that the parent keeps them.
  [[nodiscard]] MemoryRegion allocate(std::size_t size, Access access = Access::local_write,
                                      RegisterOptions options = {}) const;

  /// A region over the caller's memory, which must outlive it.
  [[nodiscard]] MemoryRegion register_memory(const void* address, std::size_t size,
                                             Access access = Access::local_write,
                                             RegisterOptions options = {}) const;
  [[nodiscard]] MemoryRegion register_memory(std::span<std::byte> memory, Access access = Access::local_write,
                                             RegisterOptions options = {}) const;
  /// ibv_reg_mr_ex. `parents` are the handles of the buffer and the DMA handle, and the memory's owner.
  [[nodiscard]] MemoryRegion register_memory(newer::MrInitAttr attributes, Parents parents) const;
  [[nodiscard]] ProviderBuffer allocate_buffer(std::size_t size) const;
  /// `buffer` must be of this very PD. The region holds it.
  [[nodiscard]] MemoryRegion register_buffer(const ProviderBuffer& buffer, std::size_t offset,
                                             std::size_t size, Access access = Access::local_write) const;
  /// The whole address space, paged on demand: a slice's offset is then its address.
  [[nodiscard]] MemoryRegion register_address_space(Access access = Access::local_write) const;
  [[nodiscard]] MemoryRegion register_dmabuf(int descriptor, std::uint64_t offset, std::size_t size,
                                             Access access = Access::local_write,
                                             std::uint64_t iova = 0) const;
  /// The device requires `Access::zero_based`.
  [[nodiscard]] MemoryRegion register_device_memory(const DeviceMemory& memory, std::uint64_t offset,
                                                    std::size_t size,
                                                    Access access = Access::local_write |
                                                                    Access::zero_based) const;
  /// A region that reads as zeros and discards what is written.
  [[nodiscard]] MemoryRegion create_null_region() const;
  /// The region with that `handle()` in the PD that this one shares. Its creator deregisters it.
  [[nodiscard]] MemoryRegion import_region(std::uint32_t handle) const;
  /// Asks for on-demand pages ahead of their use. `flags` may be IBV_ADVISE_MR_FLAG_FLUSH, to wait for them.
  void advise(Advice advice, Slices slices, std::uint32_t flags = 0) const;
  [[nodiscard]] MemoryWindow create_window(WindowType type) const;

  [[nodiscard]] QueuePair create_qp(const QpOptions& options) const;
  /// `parents` are the handles of the CQs and the SRQ. The capacity granted is passed back.
  [[nodiscard]] QueuePair create_qp(ibv_qp_init_attr& attributes, Parents parents) const;
  [[nodiscard]] SharedReceiveQueue create_srq(const SrqOptions& options) const;
  [[nodiscard]] SharedReceiveQueue create_srq(ibv_srq_init_attr& attributes) const;
  [[nodiscard]] WorkQueue create_work_queue(const WorkQueueOptions& options) const;

  [[nodiscard]] AddressHandle create_address_handle(const QpAddress& peer, const Source& source = {}) const;
  /// `Context::route_to` and `Context::route_back` make such a route.
  [[nodiscard]] AddressHandle create_address_handle(ibv_ah_attr route) const;

  /// This domain together with a thread domain or an allocator. It serves wherever a PD does.
  [[nodiscard]] ProtectionDomain create_parent_domain(const ParentDomainOptions& options) const;
};

}  // namespace verbsmith
