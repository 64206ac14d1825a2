// Profiles.
#include "soft/profile/profile.hpp"

#include "fuzz/fuzz.hpp"
#include "soft/refusal.hpp"

using namespace verbsmith::soft;
using verbsmith::fuzz::require;

VERBSMITH_FUZZ {
  try {
    const ibv_device_attr own = default_profile().attributes.orig_attr;
    for (const DeviceProfile& device : parse_profile(input.text(), "input")) {
      const ibv_device_attr& found = device.attributes.orig_attr;
      require(found.max_sge >= 0 && found.max_sge <= own.max_sge, "a limit is never raised");
      require((found.device_cap_flags & ~own.device_cap_flags) == 0, "a feature is never added");
      require(found.phys_port_cnt != 0 && found.phys_port_cnt == device.ports.size(),
              "a device has its ports");
    }
  } catch (const Refusal& refusal) {
    require(refusal.detail.starts_with("profile input, line "), "a refusal names the place");
  }
}
