// Reads the 40 bytes that `write_route_header` puts before a datagram.
#pragma once

#include "soft/device/path.hpp"

namespace verbsmith::soft {

/// The route as the sender saw it. Refuses bytes that are no route header.
Path read_route_header(const ibv_grh& header, bool ethernet);

}  // namespace verbsmith::soft
