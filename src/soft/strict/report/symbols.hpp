// Names the frames of a stack.
#pragma once

#include <vector>

#include "soft/strict/report/place.hpp"

namespace verbsmith::soft::strict {

/// With the calls that were inlined, and without the device's own. It runs addr2line, and takes long. Where
/// there is none, it knows only the names that are exported.
std::vector<Frame> frames_of(const Place& place);

}  // namespace verbsmith::soft::strict
