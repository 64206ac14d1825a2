#include "verbsmith/mlx5/doorbells.hpp"

#include "mlx5/devx.hpp"

namespace verbsmith::detail {

VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_devx_uar, "UAR", mlx5dv_devx_free_uar)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_var, "VAR", mlx5dv_free_var)
VERBSMITH_DEFINE_KIND(mlx5dv_devx_uar)
VERBSMITH_DEFINE_KIND(mlx5dv_var)

}  // namespace verbsmith::detail

namespace verbsmith::mlx5 {

using namespace detail;

Uar allocate_uar(const Context& context, UarType type) {
  ibv_context* native = live(context);
  const std::string action = format("allocate a UAR of type {}", to_string(type));
  return Uar::adopt(
      check(VERBSMITH_MLX5(native, mlx5dv_devx_alloc_uar)(native, to_native(type)), native, action),
      {context});
}

int Uar::export_dmabuf() const {
  mlx5dv_devx_uar* uar = live(*this);
  const int descriptor = VERBSMITH_MLX5(nullptr, mlx5dv_devx_uar_export_dmabuf_fd)(uar);
  if (descriptor < 0) fail(see_errno, nullptr, "export a UAR as a dma-buf");
  return descriptor;
}

Var allocate_var(const Context& context, std::uint32_t flags) {
  ibv_context* native = live(context);
  return Var::adopt(check(VERBSMITH_MLX5(native, mlx5dv_alloc_var)(native, flags), native, "allocate a VAR"),
                    {context});
}

std::vector<std::byte> Var::export_bytes() const {
  mlx5dv_var* var = live(*this);
  const auto save = VERBSMITH_MLX5(nullptr, mlx5dv_var_export);
  return export_with(save, var, export_sizes().var);
}

Var import_var(const Context& context, std::span<const std::byte> exported) {
  const auto load = VERBSMITH_MLX5(live(context), mlx5dv_var_import);
  return Var(import_with<Resource>(load, context, exported, export_sizes().var, [](void* native) {
    return destroy_with(VERBSMITH_MLX5_IF_ANY(mlx5dv_var_unimport), native);
  }));
}

}  // namespace verbsmith::mlx5
