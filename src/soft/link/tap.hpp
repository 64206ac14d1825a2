// The two ways into a node's traffic. While either is in use, packets take a slower path on which each
// is seen whole: nothing is lent, and no acknowledgement is held back.
#pragma once

#include "soft/link/endpoint.hpp"

namespace verbsmith::soft {

/// Sees every packet of a QP that the node sends.
class Tap {
 public:
  virtual ~Tap() = default;
  virtual void observe(const Packet& packet) noexcept = 0;
};

/// Stands between the QPs and the wire.
class Disturbance {
 public:
  virtual ~Disturbance() = default;

  /// False if `sender` must wait, because too much is held back; its `transmit` is called when it can go on.
  virtual bool admit(Endpoint& sender, std::uint32_t destination) noexcept = 0;

  /// True if traffic for that QP waits for more than its delay: for room, or for its receiver to read.
  [[nodiscard]] virtual bool awaits_receiver(std::uint32_t destination) const noexcept = 0;
  [[nodiscard]] virtual bool holds_packets() const noexcept = 0;

  /// Passes the packet to `Node::emit`: now, later, twice or never.
  virtual void send(const Packet& packet) noexcept = 0;

  /// Whether an arriving packet gets to its QP.
  virtual bool lets_in(const Header& header) noexcept = 0;

  /// Whether a responder should act as if it had no receive.
  virtual bool forces_not_ready(const Header& header) noexcept = 0;
};

}  // namespace verbsmith::soft
