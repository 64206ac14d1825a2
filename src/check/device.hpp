// Diagnoses of a device that has opened.
#pragma once

#include <cstdint>

#include "check/finding.hpp"
#include "verbsmith/context.hpp"

namespace verbsmith::check {

Verdict diagnose_memlock(const Context& context);
bool has_active_port(const Context& context);
/// A port that is not active has failed.
Verdict diagnose_port(const Context& context, std::uint8_t port);
Verdict diagnose_gid(const Context& context, std::uint8_t port);

}  // namespace verbsmith::check
