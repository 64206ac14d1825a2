// Requests that a front end has read from a card's queue. No driver has checked them, and no call is there to
// fail, so whatever is wrong with one shows in its completion.
#pragma once

#include "soft/engine/dynamic_peer.hpp"
#include "soft/engine/work_request.hpp"

namespace verbsmith::soft {

struct DecodedRequest {
  /// The front end sees to it that the opcode suits the QP, and that the SGEs and a TSO header fit its slots.
  /// So must inline data. `address` and `bind` are not used.
  WorkRequest work;
  ibv_wc_status status = IBV_WC_SUCCESS;  ///< any other is what it completes with, in its turn
  DynamicPeer peer;                       ///< UD takes only the route from it
  MaskedOperands masked_operands{};
  const void* address_handle = nullptr;  ///< what stands for it with a Checker, if the card has such objects
};

/// Carries out the requests with the opcode IBV_WR_DRIVER1, in their turn.
class LocalWork {
 public:
  /// It may use the engine's memory and keys, and nothing else of it.
  virtual ibv_wc_status execute(std::uint64_t id) noexcept = 0;

 protected:
  ~LocalWork() = default;
};

}  // namespace verbsmith::soft
