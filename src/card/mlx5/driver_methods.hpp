// The mlx5 driver's methods that need no DevX.
#pragma once

#include "card/uverbs/session.hpp"

namespace verbsmith::card::mlx5 {

/// False for a method that is none of them. Throws a Refusal.
bool serve_plain_method(Session& session, Command& command);

}  // namespace verbsmith::card::mlx5
