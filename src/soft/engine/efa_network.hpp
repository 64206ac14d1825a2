// What sets a port on EFA's network apart. Only the EFA card makes such ports: no profile can.
#pragma once

#include <algorithm>

#include "soft/engine/engine.hpp"

namespace verbsmith::soft::efa_network {

/// Such a port has no LID, and is found by its GID. Its `max_msg_sz` is its true MTU, which no `ibv_mtu` can
/// state, and is no limit to reads and writes.
inline bool has(const Port& port) noexcept {
  return port.attributes().link_layer == IBV_LINK_LAYER_UNSPECIFIED;
}

inline bool has(const Engine& engine) noexcept {
  return std::ranges::any_of(engine.devices(), [](const Device& device) { return has(device.ports()[0]); });
}

// A QP number has 16 bits there: a byte for the engine's slot, and one for the index. So such an engine takes
// only slots and indices that fit.

inline constexpr std::uint32_t usable_slots = 254;
inline constexpr std::uint32_t indices = 256;

constexpr std::uint16_t short_number(std::uint32_t number) noexcept {
  return static_cast<std::uint16_t>(slot_of(number) * indices + number % indices);
}

constexpr std::uint32_t long_number(std::uint16_t number) noexcept {
  return number / indices << index_bits | number % indices;
}

/// SRD has no attribute for this, and its devices report 0.
inline constexpr std::uint8_t reads_in_flight = 16;

/// Answers an SRD connection that no QP will take, where RC and DC let the requester time out.
inline constexpr Syndrome no_such_qp{0x100};

}  // namespace verbsmith::soft::efa_network
