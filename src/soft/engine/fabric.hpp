// What the engine asks of the fabric beside paths.
#pragma once

#include "soft/engine/path.hpp"
#include "soft/engine/subscriptions.hpp"

namespace verbsmith::soft {

class Fabric : public Router {
 public:
  /// Sets up the path to a QP number ahead of its traffic. False if no other engine has that slot. Throws a
  /// Refusal if resources have run out.
  virtual bool connect(std::uint32_t number) = 0;
  /// True if a packet for `number` would reach an engine, which may be this one.
  [[nodiscard]] virtual bool is_connected(std::uint32_t number) const noexcept = 0;
  /// True for an IP address on the fabric, even if no port has it as a GID.
  [[nodiscard]] virtual bool reaches(const ibv_gid& address) const = 0;

  /// Delivers all that peers have sent so far, and sends the delayed ACKs.
  virtual void catch_up() noexcept = 0;

  /// Takes back the unread single-copy payloads that lie in a region.
  virtual void revoke_single_copies(std::uint32_t key) noexcept = 0;

  /// Takes in the subscriptions that other engines have announced, if this one follows them.
  virtual void update_subscriptions() noexcept = 0;
  /// Tell the other engines of this one's subscriptions.
  virtual void announce(const Subscriptions::Entry& entry) noexcept = 0;
  virtual void withdraw(std::uint32_t id) noexcept = 0;

 protected:
  ~Fabric() = default;
};

}  // namespace verbsmith::soft
