// What a node calls when there is work to do. All calls are made under the node's lock.
#pragma once

#include "soft/link/intrusive_list.hpp"
#include "soft/link/loan.hpp"
#include "soft/link/timers.hpp"

namespace verbsmith::soft {

/// The owner of a QP number.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  /// Within a node this runs inside the sender's `transmit`, so it must queue requests, not send them.
  virtual void receive(const Packet& packet) noexcept = 0;
  /// Sends all that can be sent.
  virtual void transmit() noexcept = 0;
  /// Acknowledges, with one packet, all that came since the last time.
  virtual void answer() noexcept = 0;

  ListHook<Endpoint> transmit_hook{this};  ///< in the node's queue, or waiting for room in a link
  ListHook<Endpoint> answer_hook{this};
};

}  // namespace verbsmith::soft
