// VERBSMITH_LOG=errors: the device says on standard error what only it knows about a failure.
#pragma once

#include <string_view>

#include "support/format.hpp"

namespace verbsmith::soft {

/// Reads the setting. Throws a Refusal for a value that means nothing.
void start_log_from_environment();

/// Set by the preload library. Such a program gets an errno from the device, and no explanation.
inline constinit bool serves_unmodified_program = false;
/// So the first of these is written to standard error there.
void tell_unmodified_program(std::string_view advice) noexcept;

bool is_logging() noexcept;
void write_log(fmt::string_view pattern, fmt::format_args arguments) noexcept;

/// Writes a line whether or not the log is on.
template <typename... Arguments>
void warn(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) noexcept {
  write_log(support::text_of(pattern), fmt::make_format_args(arguments...));
}

template <typename... Arguments>
[[gnu::cold]] void log_error(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) noexcept {
  if (is_logging()) write_log(support::text_of(pattern), fmt::make_format_args(arguments...));
}

}  // namespace verbsmith::soft
