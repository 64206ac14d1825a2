#pragma once

#include "soft/engine/engine.hpp"
#include "soft/wire/status.hpp"

namespace verbsmith::soft {

/// The process, its ports, and up to `most` of each kind of the engine's objects. Needs the lock.
Status take_inventory(Engine& engine, std::size_t most);

}  // namespace verbsmith::soft
