// The devices as the connection manager sees them, and which of them an IP address belongs to.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "soft/cm/address.hpp"

namespace verbsmith::soft::cm {

/// All ids on a device share its context, as with librdmacm. It stays open until the process ends.
struct Device {
  ibv_context* context = nullptr;
  ibv_device_attr limits{};
  ibv_pd* default_pd = nullptr;
  ibv_xrcd* default_xrcd = nullptr;  ///< opened at first need
};

/// One end of a path.
struct Attachment {
  Device* device = nullptr;
  std::uint8_t port_number = 0;
  ibv_port_attr port{};
  std::uint8_t gid_index = 0;
  ibv_gid gid{};

  [[nodiscard]] bool is_ethernet() const { return port.link_layer == IBV_LINK_LAYER_ETHERNET; }
};

std::vector<Device> open_devices();

/// Where `address` is attached, or nothing if it is not one of this host's.
std::optional<Attachment> locate(std::vector<Device>& devices, const Address& address);

/// The attributes of an address handle that leads from `local` to a port or a group.
ibv_ah_attr path_from(const Attachment& local, const ibv_gid& gid, std::uint16_t lid, std::uint8_t tos);

}  // namespace verbsmith::soft::cm
