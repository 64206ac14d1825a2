// The soft device's whole interface: rdma-core's C functions, under names that no linker confuses with
// the real ones. Each has the signature and the error convention of its original.
#pragma once

#include <string>

#include "abi/cm.hpp"
#include "abi/verbs.hpp"

namespace verbsmith::soft {

#define VERBSMITH_SOFT_DECLARATION(name, symbol, version) decltype(::symbol) name;

namespace verbs {
VERBSMITH_VERBS_FUNCTIONS(VERBSMITH_SOFT_DECLARATION)
}

namespace cm {
VERBSMITH_CM_FUNCTIONS(VERBSMITH_SOFT_DECLARATION)
}

/// Why the device refused this thread's latest call, or "". Reading clears it.
std::string take_failure_detail();

}  // namespace verbsmith::soft
