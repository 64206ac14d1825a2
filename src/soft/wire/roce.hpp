// A packet as the RoCE v2 frames that a NIC would send for it.
#pragma once

#include <functional>

#include "soft/wire/packet.hpp"
#include "soft/wire/route.hpp"

namespace verbsmith::soft {

/// What the frames show, but only the sending QP knows.
struct RoceConnection {
  Route route;
  ibv_mtu mtu;
};

/// For traffic that has only LIDs.
Route loopback_route() noexcept;

/// One for each path MTU of payload; none for what only soft devices tell each other. A datagram brings its
/// own route.
void for_each_roce_frame(const Header& header, Bytes payload, const RoceConnection& connection,
                         const std::function<void(Bytes)>& handle);

}  // namespace verbsmith::soft
