// What the soft devices look like: names, ports, limits and features.
#pragma once

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace verbsmith::soft {

struct DeviceProfile {
  std::string name;
  /// What `ibv_query_device_ex` reports. The device enforces these limits, and refuses a feature whose
  /// capability is absent here.
  ibv_device_attr_ex attributes{};
  /// What `ibv_query_port` reports, from port 1 on. The device fills the GID tables itself.
  std::vector<ibv_port_attr> ports;
  /// What `mlx5dv_query_device` reports, but for `comp_mask`. Empty for a device that is not mlx5.
  std::optional<mlx5dv_context> mlx5{};
};

/// `soft0`: everything that the device implements, at the largest limits that it can honour.
DeviceProfile default_profile();

/// The devices that `bytes` describes, in UTF-8 or UTF-16. Throws a Refusal that names `origin` and the
/// place.
std::vector<DeviceProfile> parse_profile(std::string_view bytes, const std::string& origin);

/// The devices of a built-in profile or of a file. Throws a Refusal.
std::vector<DeviceProfile> load_profile(const std::string& name_or_path);

/// The process's devices: those of VERBSMITH_PROFILE, or the default one. Throws a Refusal.
const std::vector<DeviceProfile>& device_profiles();

}  // namespace verbsmith::soft
