// How the library calls libmlx5: `VERBSMITH_MLX5(context, mlx5dv_alloc_var)(context, flags)`.
#pragma once

#include <string>
#include <string_view>

#include "driver/mlx5.hpp"
#include "verbs/new_kind.hpp"

namespace verbsmith::detail {

/// What to do about a device that is not mlx5, as the end of a sentence; or "".
std::string mlx5_advice();
[[noreturn, gnu::cold]] void throw_not_mlx5(std::string_view device_name);

/// Throws EOPNOTSUPP, with the reason, unless `context` belongs to the real libmlx5 and `address` is not
/// null. `context` is null for a function that takes none, or whose object can only have come from libmlx5.
void require_mlx5(const ibv_context* context, const void* address, const char* name);

template <typename Function>
Function* usable_mlx5(const ibv_context* context, Function* function, const char* name) {
  require_mlx5(context, reinterpret_cast<const void*>(function), name);
  return function;
}

}  // namespace verbsmith::detail

/// The function, looked up at first use, or null if there is none.
#define VERBSMITH_MLX5_IF_ANY(symbol)                                                    \
  ([]() noexcept {                                                                       \
    static void* const address =                                                         \
        ::verbsmith::driver::find_mlx5_function(::verbsmith::abi::mlx5_symbol(#symbol)); \
    return reinterpret_cast<decltype(&::symbol)>(address);                               \
  }())

/// The function, for a call on `context`: see `require_mlx5`. Many of libmlx5's own would take another
/// vendor's object for theirs.
#define VERBSMITH_MLX5(context, symbol) \
  (::verbsmith::detail::usable_mlx5(context, VERBSMITH_MLX5_IF_ANY(symbol), #symbol))

/// `VERBSMITH_DECLARE_KIND` for a type that a function of libmlx5 destroys.
#define VERBSMITH_DECLARE_MLX5_KIND(Native, text, symbol) \
  VERBSMITH_DECLARE_KIND(Native, text, VERBSMITH_MLX5_IF_ANY(symbol))
