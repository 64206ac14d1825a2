// The settings that hold for a whole process: the error log, the fault rules and the capture.
#pragma once

namespace verbsmith::soft {

/// Puts them in force, once. Throws a Refusal for as long as one is bad. The caller must not hold the lock.
void start_from_environment();

}  // namespace verbsmith::soft
