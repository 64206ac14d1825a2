// What the soft devices look like: names, ports, limits and features.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>
#include <vector>

namespace verbsmith::soft {

struct DeviceProfile {
  std::string name;
  /// What `ibv_query_device_ex` reports. The device enforces these limits, and refuses a feature whose
  /// capability is absent here.
  ibv_device_attr_ex attributes{};
  /// What `ibv_query_port` reports, from port 1 on. The device fills the GID tables itself.
  std::vector<ibv_port_attr> ports;
};

/// `soft0`: everything that the device implements, at the largest limits that it can honour.
DeviceProfile default_profile();

/// The process's devices: those of VERBSMITH_PROFILE, or the default one. Throws a Refusal.
const std::vector<DeviceProfile>& device_profiles();

}  // namespace verbsmith::soft
