// This host's network interfaces, and which of their addresses lead to an RDMA device.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "verbsmith/address.hpp"
#include "verbsmith/cm/socket_address.hpp"
#include "verbsmith/flow.hpp"

namespace verbsmith::check {

/// Empty if there is no such interface.
std::string interface_name(std::uint32_t index);
std::optional<MacAddress> mac_address(std::uint32_t interface_index);
bool has_ip_address(std::uint32_t interface_index);

/// Each member that is left out stands for any.
struct AddressFilter {
  std::string_view device;
  std::uint8_t port = 0;
  int family = AF_UNSPEC;
  bool active = false;  ///< only a port that is active
};

/// The first address of this host that the connection manager binds to such a device; or no address.
SocketAddress local_address(const AddressFilter& filter);

}  // namespace verbsmith::check
