// Lists in messages.
#pragma once

#include <string>
#include <vector>

namespace verbsmith::support {

/// "a, b, c"
inline std::string joined(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : ", ") + word;
  return text;
}

}  // namespace verbsmith::support
