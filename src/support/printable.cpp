#include "support/printable.hpp"

#include <algorithm>

#include "support/format.hpp"

namespace verbsmith::support {

std::string printable(std::string_view text) {
  std::string result;
  // fmt would also escape quotes and backslashes, which are harmless, so they go around it.
  while (!text.empty()) {
    const std::size_t run = std::min(text.find_first_of("\"\\"), text.size());
    const std::string quoted = format("{:?}", text.substr(0, run));
    result.append(quoted, 1, quoted.size() - 2);
    result += text.substr(run, 1);
    text.remove_prefix(std::min(run + 1, text.size()));
  }
  return result;
}

}  // namespace verbsmith::support
