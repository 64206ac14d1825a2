// The soft device's whole interface: rdma-core's C functions, under names that no linker confuses with
// the real ones. Each has the signature and the error convention of its original.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "abi/cm.hpp"
#include "abi/verbs.hpp"
#include "soft/counters.hpp"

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

/// Puts fault rules in force until `remove_faults(id)`. Returns an errno.
int add_faults(std::string_view rules, std::uint64_t seed, std::uint64_t& id) noexcept;
std::uint64_t count_fault_hits(std::uint64_t id) noexcept;
void remove_faults(std::uint64_t id) noexcept;

/// Until the next call, strict mode does not hold the rule of this name against this thread. Null names none.
void waive_strict_rule(const char* name) noexcept;

/// The sum over the running processes of this host, which it asks, and over the ledger. Returns an errno.
int read_port_counters(std::string_view device, unsigned port, Counters& counters) noexcept;

}  // namespace verbsmith::soft
