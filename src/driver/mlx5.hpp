// The table of libmlx5's functions. It is apart from the driver's own, so that only its users load the
// library.
#pragma once

#include <string>

#include "abi/mlx5.hpp"
#include "abi/mlx5_versions.hpp"
#include "abi/newer_mlx5.hpp"
#include "driver/driver.hpp"

namespace verbsmith::driver {

struct Mlx5 {
  VERBSMITH_MLX5_FUNCTIONS(VERBSMITH_TABLE_ENTRY)
  /// Why libmlx5 could not be loaded, in which case no entry may be called; or "".
  std::string failure;
};

/// The functions that go with the process's driver.
const Mlx5& mlx5();

/// Any function of libmlx5. Null with the soft driver, without the library, or if that is too old.
void* find_mlx5_function(abi::Symbol symbol) noexcept;

}  // namespace verbsmith::driver
