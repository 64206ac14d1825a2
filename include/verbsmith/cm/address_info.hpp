// What the connection manager's name services are asked, and what they answer.
#pragma once

#include <string_view>
#include <vector>

#include "verbsmith/cm/parameters.hpp"
#include "verbsmith/cm/socket_address.hpp"

namespace verbsmith {

/// For `get_addrinfo` and `CmId::resolve_addrinfo`.
/// Man: rdma_getaddrinfo(3).
struct AddressHints {
  PortSpace space = PortSpace::tcp;  ///< the one that the service's port is in
  /// The address is one to bind: without a host it is the wildcard, not the loopback address.
  bool passive = false;
  /// The host must be an address. No name service is asked.
  bool numeric = false;
  /// AF_INET, AF_INET6, or AF_IB for a host that is a GID. By default either of the first two.
  int family = AF_UNSPEC;
  /// Asks InfiniBand's subnet administrator, not the system's resolver, for a service's name or id. There
  /// must be no host.
  bool subnet_administrator = false;
};

/// An address to bind if it is passive, and else a destination with perhaps a source.
struct AddressInfo {
  SocketAddress source{};            ///< the local address, if there is one
  SocketAddress destination{};       ///< no address if it is passive
  PortSpace space = PortSpace::tcp;  ///< for the id that uses the address
  bool passive = false;              ///< whether `source` is to be listened at
};

/// Looks up what `SocketAddress::resolve` cannot find: a GID, or a service of the subnet. It blocks for as
/// long as the name service takes.
/// Throws: ENXIO if a name does not resolve. EINVAL for a zero byte in a name, or a port over 65535.
/// EOPNOTSUPP if the subnet administrator is asked for a host, or for no service. Otherwise the driver's
/// errno.
/// Threads: any.
/// Man: rdma_getaddrinfo(3).
[[nodiscard]] std::vector<AddressInfo> get_addrinfo(std::string_view host, std::string_view service,
                                                    const AddressHints& hints = {});

}  // namespace verbsmith
