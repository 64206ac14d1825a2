// The counters of processes that have left the fabric, so that those in sysfs do not fall when one ends.
// `verbsmith run` makes a file in memory for them, which its command inherits, and names it in a variable.
#pragma once

#include <string_view>

#include "soft/counters.hpp"
#include "soft/engine/engine.hpp"

namespace verbsmith::soft {

/// Moves what the engine has counted to the ledger, if there is one. Needs the lock.
void hand_counters_to_ledger(Engine& engine) noexcept;

/// The sum for a port of this host.
Counters read_ledger(std::string_view device, unsigned port);

}  // namespace verbsmith::soft
