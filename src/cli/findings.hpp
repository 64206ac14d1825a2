// What `verbsmith check` found, in its two forms of output and as an exit status.
#pragma once

#include <span>
#include <string>

#include "check/finding.hpp"

namespace verbsmith::cli {

using Findings = std::span<const check::Finding>;

/// The lines of the last finding, under a heading if it is the first about its host, device or port.
std::string latest_as_text(Findings findings);
std::string summary(Findings findings, std::string_view driver);
std::string to_json(Findings findings, std::string_view driver);
int exit_status(Findings findings);

}  // namespace verbsmith::cli
