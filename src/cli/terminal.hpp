// What the command prints, laid out for 80 columns and coloured where that is welcome.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace verbsmith::cli {

inline constexpr std::size_t line_width = 80;

/// Writes at once, and throws if that fails.
void print(const std::string& text);

/// Writes "WHO: MESSAGE" to standard error, as one line of plain text.
void complain(std::string_view message, std::string_view who = "verbsmith");

/// The values are ANSI's.
enum class Style { plain = 0, bold = 1, red = 31, green = 32, yellow = 33 };

/// True for a terminal that is not dumb, but never with NO_COLOR.
bool is_coloured();

/// `text` as it is, unless `is_coloured`.
std::string styled(Style style, std::string_view text);

/// Lines for a cursor that stands at `column`; the later ones are indented as far. They break after a
/// `separator`, but not within `backquotes`, which hold what the reader may want to copy.
std::string wrapped(std::string_view text, std::size_t column, std::string_view separator = " ");

}  // namespace verbsmith::cli
