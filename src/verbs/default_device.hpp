// The choice of a device for a caller who names none.
#pragma once

#include <span>

#include "verbsmith/device.hpp"

namespace verbsmith::detail {

/// The first device whose port 1 is active, or else the first with any active port, or else the first that
/// opens, or else the first. `candidates` must not be empty.
Device default_device(std::span<const Device> candidates);

}  // namespace verbsmith::detail
