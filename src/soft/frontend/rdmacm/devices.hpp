// The devices as the connection manager sees them, and which of them an IP address belongs to.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <list>
#include <optional>

#include "soft/engine/cm/address.hpp"
#include "soft/engine/device.hpp"
#include "soft/fabric/host.hpp"

namespace verbsmith::soft::cm {

/// All ids on a device share its context, as with librdmacm. It stays open until the process ends.
struct Device {
  ibv_context* context = nullptr;
  soft::Device* target = nullptr;  ///< the engine's, whichever libibverbs the context is of
  unsigned removals_before = 0;
  ibv_device_attr limits{};
  ibv_pd* default_pd = nullptr;
  ibv_xrcd* default_xrcd = nullptr;  ///< opened at first need
  bool removed = false;              ///< if it comes back, that is another Device
};

using Devices = std::list<Device>;

/// One end of a path. On another host it has no device, and of `port` only the LID.
struct Attachment {
  Device* device = nullptr;
  std::uint8_t port_number = 0;
  ibv_port_attr port{};
  std::uint8_t gid_index = 0;
  ibv_gid gid{};
  HostId host = default_host;

  [[nodiscard]] bool is_ethernet() const { return port.link_layer == IBV_LINK_LAYER_ETHERNET; }
  /// Asks the device: `port` may be out of date.
  [[nodiscard]] bool is_up() const;
};

/// Marks the devices that have been removed, and opens those that are new.
void update(Devices& devices);

/// Where `address` is attached, on an active port if there is one; or nothing if it is not one of this
/// host's.
std::optional<Attachment> locate(Devices& devices, const Address& address);

/// The address from which this host reaches another one's: the nearest of its family, if it has any.
std::optional<Address> source_towards(const Address& destination);

/// The attributes of an address handle that leads from `local` to a port or a group.
ibv_ah_attr path_from(const Attachment& local, const ibv_gid& gid, std::uint16_t lid, std::uint8_t tos);

}  // namespace verbsmith::soft::cm
