// mlx5's own kinds of device memory, atomic operations on it, and dma-bufs over the data-direct path.
// Threads: any.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "verbsmith/device_memory.hpp"
#include "verbsmith/memory_region.hpp"
#include "verbsmith/mlx5/device.hpp"

namespace verbsmith::mlx5 {

#define VERBSMITH_MLX5_MEMORY_TYPE_MEMBERS(X)                                 \
  X(memic, MLX5_IB_UAPI_DM_TYPE_MEMIC)                                        \
  X(steering, MLX5_IB_UAPI_DM_TYPE_STEERING_SW_ICM)                           \
  X(header_modify, MLX5_IB_UAPI_DM_TYPE_HEADER_MODIFY_SW_ICM)                 \
  X(header_modify_pattern, MLX5_IB_UAPI_DM_TYPE_HEADER_MODIFY_PATTERN_SW_ICM) \
  X(encapsulation, newer::DM_TYPE_ENCAP_SW_ICM)
/// `memic` is ordinary device memory. The others hold the tables of software steering.
/// Man: mlx5dv_alloc_dm(3).
VERBSMITH_ENUM(DeviceMemoryType, VERBSMITH_MLX5_MEMORY_TYPE_MEMBERS)

/// Allocates device memory of that type.
/// Throws: EOPNOTSUPP for a device that is not mlx5 or lacks the type, EBADF if `context` is empty, or the
/// driver's errno if it refuses.
/// Man: mlx5dv_alloc_dm(3).
[[nodiscard]] DeviceMemory allocate_device_memory(const Context& context, std::size_t size,
                                                  DeviceMemoryType type, std::uint32_t log_alignment = 0);

/// A second mapping of device memory, in which each load or store is an atomic operation. Copies share it,
/// and it keeps the memory alive.
/// Throws: ERANGE for a word outside the memory, or EINVAL for one that is not
/// aligned.
/// Man: mlx5dv_dm_map_op_addr(3).
class DeviceMemoryOperation {
 public:
  /// Maps the operation of that number: 0 adds what is stored, and 1 sets a word to 1 when it is loaded.
  /// Throws: EOPNOTSUPP for a device that is not mlx5, or the driver's errno if it lacks the operation.
  DeviceMemoryOperation(const DeviceMemory& memory, std::uint8_t operation);

  /// Where the mapping starts.
  [[nodiscard]] void* address() const noexcept { return mapping_.get(); }
  /// One load, of exactly that width.
  template <std::unsigned_integral Word>
  [[nodiscard]] Word load(std::size_t offset = 0) const {
    return *static_cast<volatile Word*>(word_at(offset, sizeof(Word)));
  }
  /// One store, of exactly that width.
  template <std::unsigned_integral Word>
  void store(Word value, std::size_t offset = 0) const {
    *static_cast<volatile Word*>(word_at(offset, sizeof(Word))) = value;
  }

 private:
  [[nodiscard]] void* word_at(std::size_t offset, std::size_t width) const;

  std::shared_ptr<void> mapping_;
  std::size_t size_ = 0;
};

#define VERBSMITH_MLX5_DMABUF_FLAGS_MEMBERS(X) X(data_direct, newer::REG_DMABUF_ACCESS_DATA_DIRECT)
/// `data_direct` has the card reach the memory through the function that `data_direct_path` names.
/// Man: mlx5dv_reg_dmabuf_mr(3).
VERBSMITH_FLAGS(DmabufFlags, std::uint32_t, VERBSMITH_MLX5_DMABUF_FLAGS_MEMBERS)

/// Registers part of a dma-buf, as `ProtectionDomain::register_dmabuf` does.
/// Throws: EOPNOTSUPP for a device that is not mlx5 or if libmlx5 is too old, EBADF if `pd` is empty, or the
/// driver's errno if it refuses.
/// Man: mlx5dv_reg_dmabuf_mr(3).
[[nodiscard]] MemoryRegion register_dmabuf(const ProtectionDomain& pd, int descriptor, std::uint64_t offset,
                                           std::size_t size, Access access, DmabufFlags flags,
                                           std::uint64_t iova = 0);

}  // namespace verbsmith::mlx5
