// What Linux refuses, and the soft device lets pass.
#pragma once

#include "soft/os/memory_map.hpp"
#include "soft/strict/report/reporter.hpp"

namespace verbsmith::soft::strict {

/// For a registration with these ibv_access_flags.
void check_file_mappings(Reporter& reporter, Place& place, unsigned access,
                         const std::optional<std::vector<MappedArea>>& areas);

/// As the kernel's RDMA code asks it: a capability within a user namespace does not count.
bool has_capability(int capability) noexcept;

}  // namespace verbsmith::soft::strict
