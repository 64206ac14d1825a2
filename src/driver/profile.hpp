// The soft device's reader of profiles, which serves whichever driver the process has.
#pragma once

#include <string>
#include <vector>

namespace verbsmith::driver {

/// Returns 0, or an errno with the reason in `text`. Otherwise `text` is the JSON.
int convert_profile(const std::string& source, std::string& text, std::vector<std::string>& notes);

}  // namespace verbsmith::driver
