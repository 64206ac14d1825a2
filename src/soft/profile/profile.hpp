// What the soft devices look like: names, ports, limits and features.
#pragma once

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "soft/profile/gid_shape.hpp"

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
  /// For each port. One that has none here gets a RoCE v2 GID for each address of the host.
  std::vector<std::optional<GidShape>> gid_shapes{};
  std::uint32_t max_inline_data = 1024;
  std::uint32_t completion_vectors = 4;
};

/// `soft0`: everything that the device implements, at the largest limits that it can honour.
DeviceProfile default_profile();

/// The devices that `bytes` describes, as JSON or as `ibv_devinfo` does, in UTF-8 or UTF-16. Throws a Refusal
/// that names `origin` and the place.
std::vector<DeviceProfile> parse_profile(std::string_view bytes, const std::string& origin);

/// The same profile as JSON, with the values that it states. `notes` gets what it leaves open. Throws as
/// `parse_profile` does.
std::string profile_as_json(std::string_view bytes, const std::string& origin,
                            std::vector<std::string>& notes);

/// The text of a built-in profile, of a file, or for "-" of standard input. Throws a Refusal.
std::string profile_bytes(const std::string& source);

/// The devices of a built-in profile or of a file. Throws a Refusal.
std::vector<DeviceProfile> load_profile(const std::string& name_or_path);

/// Puts another source in place of VERBSMITH_PROFILE. Call it before the first use of `device_profiles`.
void choose_device_profiles(std::vector<DeviceProfile> (*source)()) noexcept;

/// The process's devices: those of VERBSMITH_PROFILE, or the default one. Throws a Refusal.
const std::vector<DeviceProfile>& device_profiles();

}  // namespace verbsmith::soft
