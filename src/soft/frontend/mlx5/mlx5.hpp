// libmlx5's functions for a soft device whose profile has mlx5 capabilities. It reports them, and no more.
#pragma once

#include "abi/mlx5.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft::mlx5 {

VERBSMITH_MLX5_FUNCTIONS(VERBSMITH_SOFT_DECLARATION)

}  // namespace verbsmith::soft::mlx5
