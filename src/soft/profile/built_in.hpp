// The profiles that need no file.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace verbsmith::soft {

/// Its JSON, if there is a profile of that name.
std::optional<std::string> built_in_profile(std::string_view name);

/// "ib, mlx5, ..."
std::string built_in_profile_names();

}  // namespace verbsmith::soft
