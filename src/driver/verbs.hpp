// The part of the driver's table that needs none of librdmacm's types.
#pragma once

#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>

#include "abi/verbs.hpp"

namespace verbsmith::driver {

#define VERBSMITH_TABLE_ENTRY(name, symbol, version) decltype(::symbol)* name = nullptr;

struct Verbs {
  VERBSMITH_VERBS_FUNCTIONS(VERBSMITH_TABLE_ENTRY)
};

/// Only a device in software can rehearse failures. `add` returns an errno.
struct FaultInjection {
  int (*add)(std::string_view rules, std::uint64_t seed,
             std::uint64_t& id) = [](std::string_view, std::uint64_t, std::uint64_t&) { return EOPNOTSUPP; };
  std::uint64_t (*count_hits)(std::uint64_t id) = [](std::uint64_t) { return std::uint64_t{0}; };
  void (*remove)(std::uint64_t id) = [](std::uint64_t) {};
};

/// No entry of a table is null: a function that the installed library lacks fails with EOPNOTSUPP.
struct VerbsDriver {
  std::string_view name;  ///< "system" or "soft"
  Verbs verbs;
  FaultInjection faults;
  /// What the driver knows about this thread's latest failure beyond its errno, or "". Reading clears it.
  std::string (*take_failure_detail)() = nullptr;
};

/// That part of `get()`, which is in driver.hpp.
const VerbsDriver& get_verbs();

}  // namespace verbsmith::driver
