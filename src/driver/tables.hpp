// The two ways of filling the driver's table.
#pragma once

#include <string>

#include "driver/driver.hpp"

namespace verbsmith::driver {

/// A table whose every function fails with EOPNOTSUPP, for a driver to write its own functions over.
Driver refusing_driver(std::string_view name);

Driver soft_driver();

struct SystemDriver {
  Driver driver;
  std::string failure;  ///< Why libibverbs could not be loaded, or "".
};

SystemDriver load_system_driver();

/// Replaces the refusals of those functions that older ones can stand in for.
void complete_older_library(Verbs& verbs);

}  // namespace verbsmith::driver
