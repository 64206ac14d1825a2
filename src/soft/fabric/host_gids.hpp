#pragma once

#include <infiniband/verbs.h>

#include <vector>

namespace verbsmith::soft {

/// This host's IP addresses as GIDs: 127.0.0.1, ::1, then the others, each with its interface.
std::vector<ibv_gid_entry> host_gids();

}  // namespace verbsmith::soft
