// What the engine asks of the fabric beside paths.
#pragma once

#include "soft/engine/path.hpp"
#include "soft/engine/shared_qps.hpp"
#include "soft/engine/subscriptions.hpp"
#include "soft/wire/route.hpp"

namespace verbsmith::soft {

class Fabric : public Router {
 public:
  /// Sets up the path to a QP number ahead of its traffic. False if no other engine has that slot. Throws a
  /// Refusal if resources have run out.
  virtual bool connect(std::uint32_t number) = 0;
  /// True if a packet for `number` would reach an engine, which may be this one.
  [[nodiscard]] virtual bool is_connected(std::uint32_t number) const noexcept = 0;
  /// True for an IP address of this host, even if no port has it as a GID.
  [[nodiscard]] virtual bool reaches(const ibv_gid& address) const = 0;

  // The defaults of these are for a fabric of one host. An address is a GID or a `lid_address`.

  /// True if another host has an address that this one lacks.
  [[nodiscard]] virtual bool reaches_other_host(const ibv_gid& /*address*/) const { return false; }
  /// What to add to the refusal of an address that no host has.
  [[nodiscard]] virtual const char* advice() const { return ""; }
  /// False if a packet on this route would miss the engine that has the QP or SRQ `number`.
  [[nodiscard]] virtual bool leads_to(const Route& /*route*/, std::uint32_t /*number*/) noexcept {
    return true;
  }
  /// True if that engine is on the host that has `address`.
  [[nodiscard]] virtual bool is_at(const ibv_gid& /*address*/, std::uint32_t /*number*/) noexcept {
    return true;
  }

  /// Delivers all that peers have sent so far, and sends the delayed ACKs.
  virtual void catch_up() noexcept = 0;

  /// Takes back the unread single-copy payloads that lie in a region.
  virtual void revoke_single_copies(std::uint32_t key) noexcept = 0;

  /// Takes in the subscriptions that other engines have announced, if this one follows them.
  virtual void update_subscriptions() noexcept = 0;
  /// Tell the other engines of this one's subscriptions.
  virtual void announce(const Subscriptions::Entry& entry) noexcept = 0;
  virtual void withdraw(std::uint32_t id) noexcept = 0;
  virtual void announce_shared_qp(const SharedQpNotice& /*notice*/) noexcept {}

 protected:
  ~Fabric() = default;
};

}  // namespace verbsmith::soft
