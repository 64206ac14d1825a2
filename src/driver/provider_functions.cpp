#include "driver/provider_functions.hpp"

#include <dlfcn.h>
#include <infiniband/mlx5dv.h>

#include <cerrno>

#include "driver/driver.hpp"

namespace verbsmith::driver {

void* find_provider_function(const char* soname, const char* name, const char* version) noexcept {
  void* library = get().name == "soft" ? nullptr : dlopen(soname, RTLD_NOW | RTLD_LOCAL);
  return library == nullptr ? nullptr : dlvsym(library, name, version);
}

ibv_qp* create_qp_without_scatter(const char* provider, ibv_context* context,
                                  ibv_qp_init_attr_ex& attributes) {
  void* library = dlopen(provider, RTLD_LAZY | RTLD_NOLOAD);
  void* symbol = library != nullptr ? dlvsym(library, "mlx5dv_create_qp", "MLX5_1.3") : nullptr;
  if (library != nullptr) dlclose(library);  // libibverbs keeps it loaded
  if (symbol == nullptr) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  mlx5dv_qp_init_attr own{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                          .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE};
  return reinterpret_cast<decltype(&mlx5dv_create_qp)>(symbol)(context, &attributes, &own);
}

int destroy_kernel_qp(const char* provider, ibv_qp* qp) noexcept {
  // The provider imports it from libibverbs, under a version that differs between releases.
  void* library = dlopen(provider, RTLD_LAZY | RTLD_NOLOAD);
  void* symbol = library != nullptr ? dlsym(library, "ibv_cmd_destroy_qp") : nullptr;
  if (library != nullptr) dlclose(library);
  return symbol == nullptr ? EOPNOTSUPP : reinterpret_cast<int (*)(ibv_qp*)>(symbol)(qp);
}

}  // namespace verbsmith::driver
