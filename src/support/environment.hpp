// Reading the environment.
#pragma once

#include <cstdlib>
#include <string_view>

namespace verbsmith::support {

/// A variable's value, which lasts until it is set again. An empty one counts as none.
inline std::string_view setting(const char* name, std::string_view fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

}  // namespace verbsmith::support
