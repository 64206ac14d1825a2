// Memory on the device itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "verbsmith/handle.hpp"

namespace verbsmith {

/// `ProtectionDomain::register_device_memory` makes it usable in work requests.
class DeviceMemory : public Handle<DeviceMemory, ibv_dm> {
 public:
  using Handle::Handle;

  [[nodiscard]] Context context() const;
  [[nodiscard]] std::uint32_t handle() const { return checked()->handle; }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;

  /// A new dma-buf descriptor for the memory, which the caller closes.
  [[nodiscard]] int export_dmabuf() const;
};

}  // namespace verbsmith
