// Looking at and steering the fabric's processes from outside. The caller need not be one of them.
#pragma once

#include "soft/fabric/shm/survey.hpp"

namespace verbsmith::soft {

/// Sends a request to the process in each slot for which `is_wanted` holds, and gives a silent one
/// `patience`. Throws a Refusal. The caller must not hold the engine's lock.
std::vector<Member> ask_members(
    const ManagementRequest& request, Time patience,
    const std::function<bool(std::uint32_t slot)>& is_wanted = [](std::uint32_t) { return true; });

}  // namespace verbsmith::soft
