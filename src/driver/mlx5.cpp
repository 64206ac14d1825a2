#include "driver/mlx5.hpp"

#include <dlfcn.h>

namespace verbsmith::driver {
namespace {

Mlx5 system_table() {
  // libibverbs has loaded the same file as a provider, if there is a card. Neither ever closes it.
  void* library = dlopen("libmlx5.so.1", RTLD_NOW | RTLD_LOCAL);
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
  static const Mlx5 table =
      get().name == "soft" ? Mlx5{.failure = "the soft device does not use it"} : system_table();
  return table;
}

}  // namespace verbsmith::driver
