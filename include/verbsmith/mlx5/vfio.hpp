// An mlx5 card that the process drives itself, through VFIO. No card has run these calls.
// Threads: any.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstdint>
#include <string>

#include "verbsmith/context.hpp"

namespace verbsmith::mlx5 {

/// For `VfioContext::open`.
/// Man: mlx5dv_get_vfio_device_list(3).
struct VfioOptions {
  std::string pci_name{};       ///< such as "0000:3b:00.0", which must be bound to vfio-pci
  std::uint32_t flags = 0;      ///< of `mlx5dv_vfio_context_attr_flags`
  std::uint64_t comp_mask = 0;  ///< must be 0
};

/// A context with no kernel driver behind it. It has PDs, memory regions and DevX, and no other verbs.
/// Man: mlx5dv_get_vfio_device_list(3).
class VfioContext : public Context {
 public:
  VfioContext() noexcept = default;

  /// Finds the card, starts its firmware and opens it.
  /// Throws: EINVAL if `pci_name` is no PCI address, EOPNOTSUPP without the real libmlx5, ENOENT if there is
  /// no such card or vfio-pci does not have it, or the driver's errno if it refuses.
  [[nodiscard]] static VfioContext open(const VfioOptions& options);

  /// Becomes readable when `process_events` has work. The context owns it.
  /// Man: mlx5dv_vfio_get_events_fd(3).
  [[nodiscard]] int events_fd() const;
  /// Does what the kernel's driver would: checks the card's health, and serves its requests for memory.
  /// Man: mlx5dv_vfio_process_events(3).
  void process_events() const;

 private:
  explicit VfioContext(Context context) noexcept : Context(std::move(context)) {}
};

}  // namespace verbsmith::mlx5
