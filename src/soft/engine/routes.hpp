// Turns the address vector of a QP or an address handle into a route, and back.
#pragma once

#include "soft/engine/device.hpp"
#include "soft/wire/route.hpp"

namespace verbsmith::soft {

/// Refuses an address that is malformed, or that the fabric does not reach.
Route resolve_route(const Device& device, const ibv_ah_attr& address);

/// The address that answers a received datagram.
ibv_ah_attr reply_address(const Device& device, std::uint8_t port_number, const ibv_wc& completion,
                          const ibv_grh* header);

}  // namespace verbsmith::soft
