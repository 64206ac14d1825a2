// For `verbsmith run --require-traffic`: a process adds a byte to each file of VERBSMITH_TRAFFIC_FILES as
// soon as it has moved anything, so that the news outlives even SIGKILL.
#pragma once

#include "soft/engine/engine.hpp"

namespace verbsmith::soft {

void start_witness_from_environment(Engine& engine);

}  // namespace verbsmith::soft
