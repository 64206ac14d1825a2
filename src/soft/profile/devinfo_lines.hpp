// The lines of `ibv_devinfo`'s output, freed from what posting it has added.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace verbsmith::soft {

/// "label: value". A line with no colon, such as the name of a flag, is all label.
struct DevinfoLine {
  std::size_t number;
  std::string_view label;
  std::string_view value;
  bool has_colon;
};

inline constexpr std::string_view devinfo_device_label = "hca_id";

/// The lines from the first device on. They point into `text`, which it tidies. A last line that may have
/// lost its end is left out, with a note.
std::vector<DevinfoLine> devinfo_lines(std::string& text, std::vector<std::string>& notes);

}  // namespace verbsmith::soft
