#include "cli/description.hpp"

#include "check/interfaces.hpp"
#include "verbsmith/error.hpp"

namespace verbsmith::cli {
namespace {

GidDescription describe_gid(const GidEntry& entry) {
  const char* type = "InfiniBand";
  if (entry.type == GidType::roce_v1) type = "RoCE v1";
  if (entry.type == GidType::roce_v2) type = "RoCE v2";
  return {entry.index, to_string(entry.gid), type, check::interface_name(entry.interface_index)};
}

/// It takes a QP, and a device that refuses one must still be described.
std::optional<std::uint32_t> find_inline_limit(const Context& context) {
  try {
    return context.query_inline_limit();
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Description describe(const Device& device) {
  const Context context = device.open();
  Description description{.name = std::string(device.name()), .attributes = context.query_device_ex()};
  ibv_device_attr_ex& attributes = description.attributes;
  // A provider without the extended query leaves the wide copy of the flags at zero.
  attributes.device_cap_flags_ex |= attributes.orig_attr.device_cap_flags;

  const std::vector<GidEntry> gids = context.query_gid_table();
  for (unsigned number = 1; number <= attributes.orig_attr.phys_port_cnt; ++number) {
    PortDescription port{.attributes = context.query_port(number)};
    for (const GidEntry& entry : gids) {
      if (entry.port == number) port.gids.push_back(describe_gid(entry));
    }
    if (!port.gids.empty()) port.default_gid = context.pick_gid(number).index;
    description.ports.push_back(std::move(port));
  }
  description.completion_vectors = context.completion_vectors();
  description.inline_limit = find_inline_limit(context);
  if (mlx5::is_supported(device)) description.mlx5 = mlx5::query_device(context);
  return description;
}

}  // namespace verbsmith::cli
