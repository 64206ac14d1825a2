// The port spaces of the fabric's hosts, kept as names so that a port is free as soon as its holder dies.
#pragma once

#include <rdma/rdma_cma.h>

#include "soft/engine/cm/address.hpp"
#include "soft/fabric/host.hpp"
#include "soft/fabric/names/names.hpp"

namespace verbsmith::soft::cm {

struct PortUse {
  rdma_port_space space = RDMA_PS_TCP;
  Address address;
  bool dual_stack = false;  ///< the IPv6 wildcard stands for IPv4's too
  bool shared = false;      ///< others who say so too may have the same port
};

/// Holds a port of this host for as long as the claim lasts. Refuses with EADDRINUSE if the port is taken.
/// For port 0 it picks a free one, and writes it to `use`.
Claim claim_port(PortUse& use);

/// The socket at which requests for a claimed port arrive.
ListeningSocket listen_at(const PortUse& use);

/// A connection to whoever listens at `address`. Empty, with errno set, as for Names::connect.
Descriptor dial(HostId host, rdma_port_space space, const Address& address);

/// Whether that is so on the default host of a fabric of any name, in this network namespace.
bool does_another_user_listen(rdma_port_space space, std::uint16_t port);

}  // namespace verbsmith::soft::cm
