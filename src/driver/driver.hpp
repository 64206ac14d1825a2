// The table of rdma-core's C functions through which the library reaches any device.
#pragma once

#include <string>
#include <string_view>

#include "abi/cm.hpp"
#include "abi/verbs.hpp"

namespace verbsmith::driver {

#define VERBSMITH_TABLE_ENTRY(name, symbol, version) decltype(::symbol)* name = nullptr;

struct Verbs {
  VERBSMITH_VERBS_FUNCTIONS(VERBSMITH_TABLE_ENTRY)
};

struct Cm {
  VERBSMITH_CM_FUNCTIONS(VERBSMITH_TABLE_ENTRY)
};

/// No entry of a table is null: a function that the installed library lacks fails with EOPNOTSUPP.
struct Driver {
  std::string_view name;  ///< "system" or "soft"
  Verbs verbs;
  Cm cm;
  /// What the driver knows about this thread's latest failure beyond its errno, or "". Reading clears it.
  std::string (*take_failure_detail)() = nullptr;
};

/// The process's driver, chosen by VERBSMITH_DRIVER at first use. Throws a `std::system_error` whose
/// message names the cause if there is none to be had.
const Driver& get();

}  // namespace verbsmith::driver
