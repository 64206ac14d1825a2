// The functions that reach a device: each is the soft device's, under rdma-core's name.

#include "abi/mlx5.hpp"
#include "abi/verbs.hpp"
#include "preload/export.hpp"
#include "soft/frontend/mlx5/mlx5.hpp"
#include "soft/soft.hpp"

#define VERBS(name, symbol, version) VERBSMITH_FORWARD(symbol, version, verbsmith::soft::verbs::name)
#define MLX5(name, symbol, version) VERBSMITH_FORWARD(symbol, version, verbsmith::soft::mlx5::name)

VERBSMITH_VERBS_FUNCTIONS(VERBS)
VERBSMITH_MLX5_FUNCTIONS(MLX5)

/// Private to rdma-core, but ibv_devinfo and pyverbs call it. The type is 1 for RoCE v2, and 0 otherwise.
extern "C" int ibv_query_gid_type(ibv_context* context, uint8_t port, unsigned index, int* type) {
  ibv_gid_entry entry{};
  const int code = verbsmith::soft::verbs::query_gid_ex(context, port, index, &entry, 0, sizeof entry);
  if (code != 0 && code != ENODATA) {
    errno = code;
    return -1;
  }
  *type = code == 0 && entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0;
  return 0;
}
