// What `verbsmith info` knows about a device, and its two forms of output.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "verbsmith/device.hpp"
#include "verbsmith/mlx5/device.hpp"

namespace verbsmith::cli {

struct GidDescription {
  std::uint32_t index;
  std::string address;
  std::string type;
  std::string interface;  ///< Empty if there is none.
};

struct PortDescription {
  ibv_port_attr attributes;
  std::vector<GidDescription> gids;
  std::uint32_t default_gid = 0;  ///< The index that the library picks.
};

struct Description {
  std::string name;
  ibv_device_attr_ex attributes;
  std::vector<PortDescription> ports;
  std::optional<mlx5dv_context> mlx5;
  int completion_vectors = 0;
  std::optional<std::uint32_t> inline_limit;  ///< Of an RC QP. Empty if the device makes none.
};

Description describe(const Device& device);

std::string to_text(std::span<const Description> devices);
std::string to_profile(std::span<const Description> devices);

}  // namespace verbsmith::cli
