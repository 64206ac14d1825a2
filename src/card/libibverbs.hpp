// The real libibverbs, on which our connection manager makes its contexts and QPs under a card.
#pragma once

#include "soft/frontend/rdmacm/verbs_table.hpp"

namespace verbsmith::card {

/// The copy that the program has loaded, or else the system's. Throws a Refusal if there is none.
const soft::cm::VerbsTable& real_libibverbs();

}  // namespace verbsmith::card
