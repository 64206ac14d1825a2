// For the bindings that make an MR outside pyverbs.mr.
#pragma once

#include "framework/object.hpp"
#include "verbsmith/memory_region.hpp"

namespace verbsmith::python {

/// Opens a blank MR with a region that the CPU cannot reach.
void open_unmapped(Resource& mr, MemoryRegion region);

}  // namespace verbsmith::python
