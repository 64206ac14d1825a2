// Memory on the device itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "verbsmith/handle.hpp"

namespace verbsmith {

/// Memory on the device, which `Context::allocate_device_memory` gives.
/// `ProtectionDomain::register_device_memory` makes it usable in work requests.
/// Man: ibv_alloc_dm(3).
class DeviceMemory : public Handle<DeviceMemory, ibv_dm> {
 public:
  using Handle::Handle;

  /// The context that allocated it.
  [[nodiscard]] Context context() const;
  /// What `Context::import_device_memory` takes.
  /// Man: ibv_import_dm(3).
  [[nodiscard]] std::uint32_t handle() const { return checked()->handle; }

  /// Copies `bytes` to the device. They must fit within the allocation.
  /// Man: ibv_memcpy_to_dm(3).
  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;
  /// Fills `bytes` from the device. They must lie within the allocation.
  /// Man: ibv_memcpy_from_dm(3).
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;

  /// A new dma-buf descriptor for the memory, which the caller closes.
  /// Man: ibv_dm_export_dmabuf_fd(3).
  [[nodiscard]] int export_dmabuf() const;
};

}  // namespace verbsmith
