// The fabric's processes, for people.
#pragma once

#include <string>
#include <vector>

#include "verbsmith/cluster.hpp"

namespace verbsmith::cli {

/// With the same processes as they were `before`, it shows rates in place of totals.
std::string to_text(const std::vector<cluster::Process>& processes,
                    const std::vector<cluster::Process>* before);

}  // namespace verbsmith::cli
