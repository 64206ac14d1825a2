// What the library remembers of a region's rights, which no verb reports.
#pragma once

#include "verbsmith/memory_region.hpp"

namespace verbsmith::detail {

/// Whether `region`, which is not empty, is known to lack `Access::local_write`. An adopted one is not.
bool is_read_only(const MemoryRegion& region) noexcept;

}  // namespace verbsmith::detail
