// The devices of this host.
#pragma once

#include <cerrno>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "verbsmith/context.hpp"

namespace verbsmith {

class Device {
 public:
  /// The device of that name. Otherwise throws ENODEV, listing the known ones. For "" it is the first
  /// device whose port 1 is active, or else the first with any active port, or else the first.
  [[nodiscard]] static Device find(std::string_view name = {});

  [[nodiscard]] std::string_view name() const noexcept { return native()->name; }
  /// In host byte order.
  [[nodiscard]] std::uint64_t guid() const;
  /// The kernel's index of the device, or -1.
  [[nodiscard]] int index() const;
  [[nodiscard]] NodeType node_type() const noexcept { return static_cast<NodeType>(native()->node_type); }
  [[nodiscard]] Transport transport() const noexcept {
    return static_cast<Transport>(native()->transport_type);
  }
  [[nodiscard]] ibv_device* native() const noexcept { return device_.get(); }

  [[nodiscard]] Context open() const;

  /// Lets a provider open the device its own way. `opener(ibv_device*)` returns an `ibv_context*` that
  /// ibv_close_device can close, or null with errno set.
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

[[nodiscard]] std::vector<Device> devices();

/// "system" or "soft": what VERBSMITH_DRIVER chose for this process.
[[nodiscard]] std::string_view driver_name();

/// Makes the caller's own memory safe to register across fork() where `fork_status()` is `disabled`, as
/// before Linux 5.12. Call it before registering any. A child then lacks the registered pages.
void enable_fork_support();
[[nodiscard]] ForkStatus fork_status();

}  // namespace verbsmith
