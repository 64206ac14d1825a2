#include "soft/frontend/mlx5/mlx5.hpp"

#include "soft/frontend/ibverbs/call.hpp"
#include "soft/profile/profile.hpp"

namespace verbsmith::soft::mlx5 {
namespace {

const mlx5dv_context& capabilities_of(ibv_device* device) {
  if (!is_supported(device)) refuse_probe(EOPNOTSUPP, "{} is not an mlx5 device", device->name);
  return *DeviceHandle::find(device)->device.profile().mlx5;
}

void check_attributes(const mlx5dv_context_attr& attributes) {
  if (attributes.comp_mask != 0) refuse(EINVAL, "comp_mask must be 0, not {:#x}", attributes.comp_mask);
  if ((attributes.flags & ~MLX5DV_CONTEXT_FLAGS_DEVX) != 0)
    refuse(EINVAL, "the flags {:#x} hold unknown bits", attributes.flags);
  if (attributes.flags != 0) refuse_probe(EOPNOTSUPP, "the soft device has no DEVX");
}

}  // namespace

bool is_supported(ibv_device* device) {
  const DeviceHandle* found = DeviceHandle::find(device);
  return found != nullptr && found->device.profile().mlx5;
}

ibv_context* open_device(ibv_device* device, mlx5dv_context_attr* attributes) {
  return pointer_result(Call("mlx5dv_open_device"), [&] {
    capabilities_of(device);
    if (attributes != nullptr) check_attributes(*attributes);
    return verbs::open_device(device);
  });
}

int query_device(ibv_context* context, mlx5dv_context* result) {
  return errno_result({"mlx5dv_query_device", context}, [&] {
    const mlx5dv_context& own = capabilities_of(context->device);
    result->version = own.version;
    result->flags = own.flags;
    // An older caller's struct ends early, so only the members that it asks for may be written.
    const std::uint64_t wanted = std::exchange(result->comp_mask, 0);
    const auto report = [&](mlx5dv_context_comp_mask bit, auto member) {
      if ((wanted & bit) == 0) return;
      result->*member = own.*member;
      result->comp_mask |= bit;
    };
    report(MLX5DV_CONTEXT_MASK_CQE_COMPRESION, &mlx5dv_context::cqe_comp_caps);
    report(MLX5DV_CONTEXT_MASK_SWP, &mlx5dv_context::sw_parsing_caps);
    report(MLX5DV_CONTEXT_MASK_STRIDING_RQ, &mlx5dv_context::striding_rq_caps);
    report(MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS, &mlx5dv_context::tunnel_offloads_caps);
    report(MLX5DV_CONTEXT_MASK_DYN_BFREGS, &mlx5dv_context::max_dynamic_bfregs);
    report(MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE, &mlx5dv_context::max_clock_info_update_nsec);
    report(MLX5DV_CONTEXT_MASK_FLOW_ACTION_FLAGS, &mlx5dv_context::flow_action_flags);
    report(MLX5DV_CONTEXT_MASK_DC_ODP_CAPS, &mlx5dv_context::dc_odp_caps);
  });
}

}  // namespace verbsmith::soft::mlx5
