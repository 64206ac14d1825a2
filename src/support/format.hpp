// fmt's formatting, compiled once: including all of fmt doubles the build time of a small file.
#pragma once

// Without this, fmt's light header would refer to symbols of its shared library.
#define FMT_ASSERT(condition, message) static_cast<void>(0)
#include <fmt/core.h>

#include <string>

namespace verbsmith::support {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

/// The text of a `fmt::format_string`. fmt 9 has only the conversion, which fmt 12 deprecates.
[[nodiscard]] fmt::string_view text_of(const auto& pattern) {
#if FMT_VERSION >= 100000
  return pattern.get();
#else
  return pattern;
#endif
}

/// Like `fmt::format`. Cast enums to an integer, or pass their names.
template <typename... Arguments>
[[nodiscard]] std::string format(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  return format_arguments(text_of(pattern), fmt::make_format_args(arguments...));
}

}  // namespace verbsmith::support
