// Fills a port's GID table with the host's addresses.
#pragma once

#include <infiniband/verbs.h>

#include <span>
#include <vector>

#include "soft/profile/profile.hpp"

namespace verbsmith::soft {

/// The table from index 0 to its last filled slot, with a GID of zero in the empty ones. `addresses` come
/// best first. With no `shape`, it has `link_local` and then as many of them as fit.
std::vector<ibv_gid_entry> fill_gid_table(const ibv_port_attr& port, const std::optional<GidShape>& shape,
                                          const ibv_gid& link_local,
                                          std::span<const ibv_gid_entry> addresses);

}  // namespace verbsmith::soft
