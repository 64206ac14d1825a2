// What the kinds of registration share.
#pragma once

#include "soft/device/region.hpp"

namespace verbsmith::soft {

/// Refuses flags that are unknown, contradictory or beyond the device.
void check_region_access(const Device& device, unsigned access);

/// Gives `region`, whose range and access are set, a key in `pd`. Needs the node's lock.
ibv_mr* register_region(const Pd& pd, const std::shared_ptr<Region>& region, void* address);

/// Checks a range of this process's memory, and registers it. Takes the node's lock.
ibv_mr* register_range(const Pd& pd, void* address, std::size_t length, std::uint64_t iova, unsigned access,
                       const std::shared_ptr<DmaHints>& hints = {});

}  // namespace verbsmith::soft
