// The RoCE v2 frames that a NIC would send for one of the soft device's packets.
#pragma once

#include <functional>

#include "soft/link/loan.hpp"

namespace verbsmith::soft {

/// One for each path MTU of payload; none for what only soft devices tell each other. Needs the node's lock.
void for_each_roce_frame(const Packet& packet, const std::function<void(Bytes)>& handle);

}  // namespace verbsmith::soft
