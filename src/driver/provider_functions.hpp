// Functions of a provider's library, for callers that see none of its types.
#pragma once

#include <infiniband/verbs.h>

namespace verbsmith::driver {

/// Loads the library if libibverbs has not, and never closes it. Null with the soft driver, without the
/// library, or if that is too old.
void* find_provider_function(const char* soname, const char* name, const char* version) noexcept;

/// ibv_create_qp_ex through `provider`, the path of the libmlx5 that serves `context`, with scatter to CQE
/// turned off.
ibv_qp* create_qp_without_scatter(const char* provider, ibv_context* context,
                                  ibv_qp_init_attr_ex& attributes);

/// Destroys the kernel's QP, and leaves the provider's struct as it is. Returns an errno.
int destroy_kernel_qp(const char* provider, ibv_qp* qp) noexcept;

}  // namespace verbsmith::driver
