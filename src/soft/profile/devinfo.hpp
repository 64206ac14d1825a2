// Reads the output of `ibv_devinfo` as a profile.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "soft/profile/document.hpp"

namespace verbsmith::soft {

/// Whether `text` names a device as ibv_devinfo does, and is not JSON that quotes such a line.
bool is_devinfo(std::string_view text);

/// The document of a profile, whose values have the lines of `text`. `notes` gets what the text leaves open.
/// Throws a DocumentError.
JsonNode parse_devinfo(std::string text, std::vector<std::string>& notes);

}  // namespace verbsmith::soft
