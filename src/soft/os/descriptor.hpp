// The project's descriptor owner and fork detector, under the soft device's namespace.
#pragma once

#include "support/descriptor.hpp"
#include "support/fork.hpp"

namespace verbsmith::soft {

using support::Descriptor;
using support::fork_epoch;
using support::watch_forks;

}  // namespace verbsmith::soft
