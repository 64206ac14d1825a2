// A port's folders `counters` and `hw_counters`.
#pragma once

#include <string>
#include <vector>

#include "preload/device_files.hpp"

namespace verbsmith::preload {

std::vector<Node> counter_folders(const std::string& device, unsigned port);

}  // namespace verbsmith::preload
