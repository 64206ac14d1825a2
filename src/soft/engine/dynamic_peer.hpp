// QPs that name their peer in each request and are reliable all the same: mlx5's DC, and EFA's SRD. Their
// type is IBV_QPT_DRIVER, and rc/dynamic.cpp has their transport.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "soft/wire/route.hpp"

namespace verbsmith::soft {

struct DynamicOptions {
  /// What a request that fails takes with it.
  enum class Failure : std::uint8_t {
    qp,
    stream,  ///< the later requests of its stream, and the QP once too many streams have failed
    request,
  };

  bool initiates = false;
  bool is_target = false;  ///< it then needs an SRQ
  Failure failure = Failure::qp;
  std::uint32_t most_failed_streams = 0;
  std::uint64_t key = 0;  ///< that initiators must show
};

/// Where a request goes.
struct DynamicPeer {
  /// True if one connection can serve both.
  [[nodiscard]] bool is_same_as(const DynamicPeer& other) const noexcept {
    return number == other.number && key == other.key && stream == other.stream &&
           std::memcmp(&route.destination, &other.route.destination, sizeof route.destination) == 0 &&
           route.destination_lid == other.route.destination_lid && route.is_dead == other.route.is_dead;
  }

  Route route{};
  std::uint64_t key = 0;
  std::uint32_t number = 0;
  std::uint16_t stream = 0;
};

/// Of a masked atomic: to compare or add, and to swap; then the mask of each. The mask of an addition has a
/// bit where a field ends, past which nothing is carried.
using MaskedOperands = std::array<std::uint64_t, 4>;

/// What follows the data of each request of such a QP.
struct DynamicExtra {
  MaskedOperands operands;
  DynamicPeer peer;
};

}  // namespace verbsmith::soft
