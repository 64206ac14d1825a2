// The libibverbs on which the connection manager makes its contexts and QPs: the soft device's own, or the
// real one over an emulated card.
#pragma once

#include "abi/verbs.hpp"

namespace verbsmith::soft::cm {

struct VerbsTable {
#define VERBSMITH_VERBS_MEMBER(name, symbol, version) decltype(&::symbol) name = nullptr;
  VERBSMITH_VERBS_FUNCTIONS(VERBSMITH_VERBS_MEMBER)
};

/// Call it before the connection manager is used. `source` may throw a Refusal.
void use_verbs_of(const VerbsTable& (*source)()) noexcept;

const VerbsTable& libibverbs();

}  // namespace verbsmith::soft::cm
