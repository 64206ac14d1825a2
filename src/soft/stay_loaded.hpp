// The soft device may be part of a plugin that its host unloads.
#pragma once

namespace verbsmith::soft {

/// Makes `dlclose` leave this code in memory. Call it before making a thread or a destructor that may run
/// later, and with no lock held: it takes the loader's.
void stay_loaded() noexcept;

}  // namespace verbsmith::soft
