// Turns off mlx5's scatter to CQE, for callers that see none of libmlx5's types.
#pragma once

#include <infiniband/verbs.h>

namespace verbsmith::driver {

/// ibv_create_qp_ex through `provider`, the path of the libmlx5 that serves `context`.
ibv_qp* create_qp_without_scatter(const char* provider, ibv_context* context,
                                  ibv_qp_init_attr_ex& attributes);

}  // namespace verbsmith::driver
