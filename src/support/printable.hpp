// Text from a profile, a device or a peer, on its way to a terminal or a log.
#pragma once

#include <string>
#include <string_view>

namespace verbsmith::support {

/// Spells out line ends, control characters and broken UTF-8, as in `\n` and `\x1b`, so that they cannot
/// steer a terminal or forge a line. A second call changes nothing more.
[[nodiscard]] std::string printable(std::string_view text);

}  // namespace verbsmith::support
