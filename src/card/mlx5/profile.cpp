// What an mlx5 card announces: what its profile has, without what the card lacks.
#include "card/mlx5/session.hpp"

namespace verbsmith::card {
namespace {

void make_connectx(DeviceProfile& device) {
  constexpr std::uint32_t mellanox = 0x02c9;
  constexpr std::uint32_t connectx6_dx = 4125;
  constexpr int most_segments = 30;
  constexpr int most_shared_receives = (1 << 15) - 1;
  constexpr std::uint32_t most_inline_data = 828;
  ibv_device_attr_ex& features = device.attributes;
  ibv_device_attr& limits = features.orig_attr;
  // libmlx5 takes only its maker's parts.
  if (std::exchange(limits.vendor_id, mellanox) != mellanox) limits.vendor_part_id = connectx6_dx;
  limits.max_sge = std::min(limits.max_sge, most_segments);
  limits.max_sge_rd = std::min(limits.max_sge_rd, most_segments);
  limits.max_srq_sge = std::min(limits.max_srq_sge, most_segments + 1);
  limits.max_srq_wr = std::min(limits.max_srq_wr, most_shared_receives);
  limits.atomic_cap = std::min(limits.atomic_cap, IBV_ATOMIC_HCA);
  limits.device_cap_flags &= ~(IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_CURR_QP_STATE_MOD);
  device.max_inline_data = std::min(device.max_inline_data, most_inline_data);
  // No entry has atomic write or flush, and tag matching has entries of its own.
  features.device_cap_flags_ex = limits.device_cap_flags;
  constexpr std::uint32_t paged_operations = (IBV_ODP_SUPPORT_SRQ_RECV << 1) - 1;
  features.odp_caps.per_transport_caps.rc_odp_caps &= paged_operations;
  features.xrc_odp_caps &= paged_operations;
  features.tm_caps = {};
  device.mlx5.reset();
}

std::vector<DeviceProfile> mlx5_profiles() {
  auto devices = profiles_for(mlx5_card, [] { return load_profile("connectx6-roce"); });
  std::ranges::for_each(devices, make_connectx);
  return devices;
}

}  // namespace

const Card mlx5_card{.name = "mlx5",
                     .kernel_driver = "mlx5_core",
                     .node_type = "1: CA",
                     .profiles = mlx5_profiles,
                     .open = [](Device& device) -> std::unique_ptr<Session> {
                       return std::make_unique<mlx5::Mlx5Session>(device);
                     }};

}  // namespace verbsmith::card
