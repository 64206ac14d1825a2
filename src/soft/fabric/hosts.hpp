// Which host each process of the fabric is on, and which addresses it has. A process states that in marks,
// so others can tell at once, even while it is stopped.
#pragma once

#include "soft/engine/engine.hpp"
#include "soft/fabric/host.hpp"
#include "soft/fabric/names/names.hpp"

namespace verbsmith::soft {

// An address here is an IP address as a GID, a port's link-local GID, or a `lid_address`. These functions
// throw a Refusal, and need a lock that fork waits for.

/// States this process's host and addresses for as long as the claim lasts.
Claim announce_host(const Engine& engine, std::uint32_t slot);

bool is_on_this_host(std::uint32_t slot);

/// Whether the process in `slot`, which is on another host, has the address.
bool other_process_has(const Engine& engine, std::uint32_t slot, const ibv_gid& address);

/// Whether some host has an address that this one lacks.
bool other_host_has(const Engine& engine, const ibv_gid& address);

/// The host that has an IP address. This one comes first, and the others count while they have a process.
std::optional<HostId> find_host(const ibv_gid& address);

/// For the end of a message that says that nobody answers.
const char* advice_on_namespaces();

}  // namespace verbsmith::soft
