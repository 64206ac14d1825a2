// The table of rdma-core's C functions through which the library reaches any device.
#pragma once

#include "abi/cm.hpp"
#include "driver/verbs.hpp"

namespace verbsmith::driver {

struct Cm {
  VERBSMITH_CM_FUNCTIONS(VERBSMITH_TABLE_ENTRY)
};

struct Driver : VerbsDriver {
  Cm cm;
};

/// The process's driver, chosen by VERBSMITH_DRIVER at first use. Throws a `std::system_error` whose
/// message names the cause if there is none to be had.
const Driver& get();

}  // namespace verbsmith::driver
