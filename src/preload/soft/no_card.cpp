#include "preload/emulated_card.hpp"
#include "preload/paths.hpp"

namespace verbsmith::preload {

const card::Card* emulated_card() noexcept { return nullptr; }

int open_card(unsigned /*device*/, int /*flags*/) noexcept { return fail_with(ENODEV); }

}  // namespace verbsmith::preload
