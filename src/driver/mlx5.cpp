#include "driver/mlx5.hpp"

#include <dlfcn.h>

#include "driver/provider_functions.hpp"
#include "soft/frontend/mlx5/mlx5.hpp"

namespace verbsmith::driver {
namespace {

Mlx5 soft_table() {
#define VERBSMITH_SOFT_MLX5(name, symbol, version) .name = soft::mlx5::name,
  return {VERBSMITH_MLX5_FUNCTIONS(VERBSMITH_SOFT_MLX5)};
}

constexpr const char* libmlx5 = "libmlx5.so.1";

Mlx5 system_table() {
  // libibverbs has loaded the same file as a provider, if there is a card. Neither ever closes it.
  void* library = dlopen(libmlx5, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return {.failure = dlerror()};
  Mlx5 table;
#define VERBSMITH_RESOLVE_MLX5(name, symbol, version)                                     \
  table.name = reinterpret_cast<decltype(table.name)>(dlvsym(library, #symbol, version)); \
  if (table.name == nullptr) return {.failure = "it lacks " #symbol};
  VERBSMITH_MLX5_FUNCTIONS(VERBSMITH_RESOLVE_MLX5)
  return table;
}

}  // namespace

const Mlx5& mlx5() {
  static const Mlx5 table = get().name == "soft" ? soft_table() : system_table();
  return table;
}

void* find_mlx5_function(abi::Symbol symbol) noexcept {
  return find_provider_function(libmlx5, symbol.name, symbol.version);
}

}  // namespace verbsmith::driver
