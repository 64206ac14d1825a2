// The functions of libmlx5 that the soft device has too, as X(name, symbol, symbol version). All others are
// looked up one by one: see mlx5_versions.hpp.
#pragma once

#include <infiniband/mlx5dv.h>

#define VERBSMITH_MLX5_FUNCTIONS(X)                \
  X(is_supported, mlx5dv_is_supported, "MLX5_1.8") \
  X(open_device, mlx5dv_open_device, "MLX5_1.7")   \
  X(query_device, mlx5dv_query_device, "MLX5_1.0")
