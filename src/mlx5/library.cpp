#include "mlx5/library.hpp"

namespace verbsmith::detail {
namespace {

bool has_soft_driver() { return chosen_driver().name == "soft"; }

bool is_served_by_libmlx5(const ibv_context& context) {
  const driver::Mlx5& table = driver::mlx5();
  // mlx5dv_is_supported denies the devices of VFIO, which alone have no node of the kernel's verbs.
  return table.failure.empty() && (context.device->dev_name[0] == '\0' || table.is_supported(context.device));
}

}  // namespace

std::string mlx5_advice() {
  if (has_soft_driver())
    return "; VERBSMITH_PROFILE=mlx5 makes the soft device look like one, and `verbsmith run --card mlx5` "
           "emulates one";
  const std::string& failure = driver::mlx5().failure;
  return failure.empty() ? ""
                         : format(", or libmlx5 is missing ({}): install rdma-core's providers", failure);
}

void throw_not_mlx5(std::string_view device_name) {
  throw Error(EOPNOTSUPP, format("{} is not an mlx5 device{}", device_name, mlx5_advice()));
}

void require_mlx5(const ibv_context* context, const void* address, const char* name) {
  if (context != nullptr && !is_served_by_libmlx5(*context)) throw_not_mlx5(context->device->name);
  if (address != nullptr) return;
  const std::string_view function = name;
  if (has_soft_driver())
    throw Error(EOPNOTSUPP, format("the soft device has no {}; `verbsmith run --card mlx5` emulates a card "
                                   "for the real libmlx5",
                                   function));
  if (const std::string& failure = driver::mlx5().failure; !failure.empty())
    throw Error(EOPNOTSUPP, format("cannot call {}: libmlx5 is missing ({}): install rdma-core's providers",
                                   function, failure));
  throw Error(EOPNOTSUPP, format("the installed libmlx5 has no {}: it needs a newer rdma-core", function));
}

}  // namespace verbsmith::detail
