// The fabric's port spaces, kept as socket names so that a port is free as soon as its holder dies.
#pragma once

#include <rdma/rdma_cma.h>

#include <vector>

#include "soft/engine/cm/address.hpp"
#include "soft/fabric/shm/sockets.hpp"

namespace verbsmith::soft::cm {

struct PortUse {
  rdma_port_space space = RDMA_PS_TCP;
  Address address;
  bool dual_stack = false;  ///< the IPv6 wildcard stands for IPv4's too
  bool shared = false;      ///< others who say so too may have the same port
};

/// Holds a port until it is destroyed.
using PortClaim = std::vector<Descriptor>;

/// Refuses with EADDRINUSE if the port is taken. For port 0 it picks a free one, and writes it to `use`.
PortClaim claim_port(PortUse& use);

/// The socket at which requests for a claimed port arrive.
Descriptor listen_at(const PortUse& use);

/// A connection to whoever listens at `address`. Empty, with errno set, as for `connect_name`.
Descriptor dial(rdma_port_space space, const Address& address);

}  // namespace verbsmith::soft::cm
