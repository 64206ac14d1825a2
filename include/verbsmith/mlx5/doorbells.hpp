// Pages of the card through which a program rings the doorbells of queues that it made by DevX.
// Threads: any.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "verbsmith/mlx5/device.hpp"

namespace verbsmith::mlx5 {

#define VERBSMITH_MLX5_UAR_TYPE_MEMBERS(X)     \
  X(blueflame, MLX5_IB_UAPI_UAR_ALLOC_TYPE_BF) \
  X(uncached, MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC)  \
  X(uncached_dedicated, newer::UAR_ALLOC_TYPE_NC_DEDICATED)
/// How a UAR is mapped. `blueflame` combines writes. A context has one `uncached` UAR, which all share.
/// Man: mlx5dv_devx_alloc_uar(3).
VERBSMITH_ENUM(UarType, VERBSMITH_MLX5_UAR_TYPE_MEMBERS)

/// A user access region: the doorbells of QPs and CQs.
/// Man: mlx5dv_devx_alloc_uar(3).
class Uar : public Handle<Uar, mlx5dv_devx_uar> {
 public:
  using Handle::Handle;

  /// What commands name it by.
  [[nodiscard]] std::uint32_t page_id() const { return checked()->page_id; }
  /// The start of the page.
  [[nodiscard]] void* page() const { return checked()->base_addr; }
  /// The register that takes the first 8 bytes of a send entry.
  [[nodiscard]] void* doorbell() const { return checked()->reg_addr; }
  /// A new dma-buf descriptor for the page, so that a GPU can ring. The caller closes it.
  /// Throws: EOPNOTSUPP if libmlx5 is too old.
  /// Man: mlx5dv_devx_uar_export_dmabuf_fd(3).
  [[nodiscard]] int export_dmabuf() const;
};

/// Maps a UAR.
/// Throws: EOPNOTSUPP for a device that is not mlx5 or lacks the type, EBADF if `context` is empty, or the
/// driver's errno if it refuses.
/// Man: mlx5dv_devx_alloc_uar(3).
[[nodiscard]] Uar allocate_uar(const Context& context, UarType type = UarType::blueflame);

/// A virtio access region: the doorbell of a virtio queue. Map it from the context's `cmd_fd`.
/// Man: mlx5dv_alloc_var(3).
class Var : public Handle<Var, mlx5dv_var> {
 public:
  using Handle::Handle;

  /// What commands name it by.
  [[nodiscard]] std::uint32_t page_id() const { return checked()->page_id; }
  /// The length for mmap(2).
  [[nodiscard]] std::uint32_t size() const { return checked()->length; }
  /// The offset for mmap(2).
  [[nodiscard]] std::int64_t offset() const { return checked()->mmap_off; }
  /// What `import_var` takes.
  /// Throws: EOPNOTSUPP if libmlx5 is too old.
  /// Man: mlx5dv_var_export(3).
  [[nodiscard]] std::vector<std::byte> export_bytes() const;
};

/// Allocates a VAR. `flags` is 0, or in newer releases MLX5DV_VAR_ALLOC_FLAG_TLP.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EBADF if `context` is empty, or the driver's errno if it
/// refuses.
/// Man: mlx5dv_alloc_var(3).
[[nodiscard]] Var allocate_var(const Context& context, std::uint32_t flags = 0);
/// Another handle to a VAR, as `import_devx_object` gives for an object.
/// Throws: as `import_devx_object`.
/// Man: mlx5dv_var_export(3).
[[nodiscard]] Var import_var(const Context& context, std::span<const std::byte> exported);

}  // namespace verbsmith::mlx5
