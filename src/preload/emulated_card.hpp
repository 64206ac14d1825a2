// There are two preload libraries: `soft/` stands in for libibverbs, and `card/` for the kernel below the
// real one. Each defines these for the files that they share.
#pragma once

#include "card/card.hpp"

namespace verbsmith::preload {

/// Null in the soft device's library. Call it before the engine's devices are first used.
const card::Card* emulated_card() noexcept;

/// Opens the node of that card's device. Returns a descriptor, or -1 with errno set.
int open_card(unsigned device, int flags) noexcept;

}  // namespace verbsmith::preload
