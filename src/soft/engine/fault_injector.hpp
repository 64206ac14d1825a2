// The places inside the engine where a fault rule can act. Faults of the wire wrap a Path instead.
#pragma once

#include <infiniband/verbs.h>

namespace verbsmith::soft {

class Qp;
struct Header;
struct SendRequest;

class FaultInjector {
 public:
  /// Sees each request as it is queued, and may set its status.
  virtual void on_post(const Qp& qp, SendRequest& request) noexcept = 0;

  /// Asked once for each arriving message that needs a receive: whether to act as if there were none.
  virtual bool forces_rnr_nak(const Qp& qp) noexcept = 0;

  /// Whether a partition keeps an arriving packet from its QP.
  virtual bool is_cut_off(const Qp& qp, const Header& header) noexcept = 0;
  /// The same for all that goes to an IP address.
  [[nodiscard]] virtual bool cuts_off(const ibv_gid& address) const noexcept = 0;

 protected:
  ~FaultInjector() = default;
};

}  // namespace verbsmith::soft
