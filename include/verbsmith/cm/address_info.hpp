// What the connection manager's name services are asked, and what they answer.
#pragma once

#include <string_view>
#include <vector>

#include "verbsmith/cm/parameters.hpp"
#include "verbsmith/cm/socket_address.hpp"

namespace verbsmith {

struct AddressHints {
  PortSpace space = PortSpace::tcp;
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
  SocketAddress source{};
  SocketAddress destination{};
  PortSpace space = PortSpace::tcp;
  bool passive = false;
};

/// rdma_getaddrinfo, for what `SocketAddress::resolve` cannot find: a GID, or a service of the subnet.
[[nodiscard]] std::vector<AddressInfo> get_addrinfo(std::string_view host, std::string_view service,
                                                    const AddressHints& hints = {});

}  // namespace verbsmith
