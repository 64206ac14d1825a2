// VERBSMITH_CAPTURE=FILE: each process adds what it sends to one pcapng file.
#pragma once

#include "soft/link/loan.hpp"

namespace verbsmith::soft {

/// Reads the setting. Call it without the node's lock. Throws a Refusal if the file cannot be used.
void start_capture_from_environment();

/// Records a frame or a multicast datagram that has no receiver, and so never reaches the node's taps.
void capture_unreceived(const Packet& packet) noexcept;

}  // namespace verbsmith::soft
