// Settles the features that depend on each other, so that a device announces only what can be used.
#pragma once

#include "soft/profile/profile.hpp"

namespace verbsmith::soft {

/// A profile that takes a feature away need not list all that is built on it. `version` is the profile's.
void remove_dependent_features(DeviceProfile& device, unsigned version);

}  // namespace verbsmith::soft
