// The kernel takes a listener's loopback address for a wildcard, so the library's listeners sort out their
// requests themselves.
#pragma once

#include <string_view>

#include "verbsmith/cm/id.hpp"

namespace verbsmith::detail {

/// False if `listening` is a loopback address, and the request is to another or comes from another host.
[[nodiscard]] bool is_meant_for(const SocketAddress& listening, const CmId& request);

/// What the sender of such a request is told.
constexpr std::string_view loopback_only = "it listens only at a loopback address";

}  // namespace verbsmith::detail
