// The devices of this host.
// Threads: any.
#pragma once

#include <cerrno>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "verbsmith/context.hpp"

namespace verbsmith {

/// An RDMA device that the process's driver lists. Copies are cheap. One that has been moved from must not be
/// used.
/// Throws: nothing.
/// Man: ibv_get_device_list(3).
class Device {
 public:
  /// The device of that name. For "" it is the first device whose port 1 is active, or else the first with
  /// any active port, or else the first that opens, or else the first.
  /// Throws: ENODEV if there is no such device, with a list of the known ones.
  [[nodiscard]] static Device find(std::string_view name = {});

  /// Such as "mlx5_0". Valid while the Device lives.
  /// Man: ibv_get_device_name(3).
  [[nodiscard]] std::string_view name() const noexcept { return native()->name; }
  /// The node GUID, in host byte order.
  /// Man: ibv_get_device_guid(3).
  [[nodiscard]] std::uint64_t guid() const;
  /// The kernel's index of the device, or -1.
  /// Man: ibv_get_device_index(3).
  [[nodiscard]] int index() const;
  /// Whether it is a channel adapter, an RNIC or something else.
  [[nodiscard]] NodeType node_type() const noexcept { return static_cast<NodeType>(native()->node_type); }
  /// InfiniBand, which includes RoCE, or iWARP, or another.
  [[nodiscard]] Transport transport() const noexcept {
    return static_cast<Transport>(native()->transport_type);
  }
  /// rdma-core's struct, valid while the Device lives.
  [[nodiscard]] ibv_device* native() const noexcept { return device_.get(); }

  /// Opens a new context, which shares no resources with any other.
  /// Throws: the driver's errno, such as EACCES if this user may not open the device's file.
  /// Man: ibv_open_device(3).
  [[nodiscard]] Context open() const;

  /// Lets a provider open the device its own way. `opener(ibv_device*)` returns an `ibv_context*` that
  /// ibv_close_device can close, or null with errno set.
  /// Throws: that errno, or what `opener` throws.
  /// Man: ibv_open_device(3).
  template <typename Opener>
  [[nodiscard]] Context open_with(Opener&& opener) const {
    errno = 0;
    return adopt_opened(std::forward<Opener>(opener)(native()));
  }

 private:
  friend class Context;
  friend std::vector<Device> devices();

  explicit Device(std::shared_ptr<ibv_device> device) noexcept : device_(std::move(device)) {}
  Context adopt_opened(ibv_context* opened) const;

  std::shared_ptr<ibv_device> device_;
};

/// Every device of the process's driver; none if the kernel has no RDMA support loaded.
/// Throws: the driver's errno if it refuses.
/// Man: ibv_get_device_list(3).
[[nodiscard]] std::vector<Device> devices();

/// "system" or "soft": what VERBSMITH_DRIVER chose for this process. The first call that needs a driver makes
/// the choice.
/// Throws: EINVAL for a bad VERBSMITH_DRIVER. ELIBACC if it is `system` and libibverbs cannot be loaded.
/// ENODEV if it is `auto` and the host has RDMA hardware that libibverbs cannot use.
/// Man: none.
[[nodiscard]] std::string_view driver_name();

/// Makes the caller's own memory safe to register across fork() where `fork_status()` is `disabled`, as
/// before Linux 5.12. Call it before registering any. A child then lacks the registered pages.
/// Throws: EINVAL if memory has been registered already.
/// Threads: one, while no other registers memory.
/// Man: ibv_fork_init(3).
void enable_fork_support();
/// Whether registered memory is safe across fork(), and why.
/// Throws: nothing.
/// Man: ibv_is_fork_initialized(3).
[[nodiscard]] ForkStatus fork_status();

}  // namespace verbsmith
