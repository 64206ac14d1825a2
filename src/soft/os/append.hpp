// Files that several processes add to.
#pragma once

#include <string>
#include <string_view>

namespace verbsmith::soft {

/// With one write, to a file that exists. False if that fails. It leaves errno alone.
bool append_to_file(const std::string& path, std::string_view text, int more_flags = 0) noexcept;

/// Adds a byte to each file of a list that ':' separates, by which `verbsmith run` learns of an event.
void add_tally_marks(std::string_view paths) noexcept;

}  // namespace verbsmith::soft
