// A connected QP is a requester and a responder that share one peer.
#include "soft/engine/rc/requester.hpp"
#include "soft/engine/rc/responder.hpp"
#include "soft/engine/transport.hpp"

namespace verbsmith::soft {
namespace {

Service service_of(const Qp& qp) {
  if (qp.is_dynamic_responder()) return Service::dynamic;
  if (qp.type() == IBV_QPT_RC) return Service::reliable;
  return qp.type() == IBV_QPT_UC ? Service::unreliable : Service::xrc;
}

class Connected final : public Transport {
 public:
  explicit Connected(Qp& qp)
      : qp_(qp), service_(service_of(qp)), requester_(qp, service_), responder_(qp, service_) {}

  void receive(const Packet& packet) noexcept override {
    if (packet.header.service != service_) return;
    if (!is_request(packet.header.type)) return requester_.receive(packet);
    if (qp_.type() != IBV_QPT_XRC_SEND) responder_.receive(packet);
  }

  void transmit() noexcept override {
    responder_.transmit();
    requester_.transmit();
  }

  void acknowledge() noexcept override { responder_.acknowledge(); }
  void begin_receiving() noexcept override { responder_.begin(); }
  void begin_sending() noexcept override { requester_.begin(); }

  void halt() noexcept override {
    Path& path = qp_.existing_path();
    // Under its target's number, the requests of an SRD QP may be on their way.
    if (service_ != Service::dynamic) path.revoke_single_copies(qp_.number());
    if (!responder_.is_refusing()) path.revoke_single_copies(qp_.attributes().dest_qp_num);
    requester_.halt();
    responder_.halt();
  }

  [[nodiscard]] bool is_sending() const noexcept override { return requester_.has_outstanding(); }

  void report(ibv_qp_attr& attributes) const noexcept override {
    if (qp_.is_receiving()) attributes.rq_psn = responder_.expected_psn();
    if (qp_.is_in_rts_or_sqd()) attributes.sq_psn = requester_.next_psn();
  }

 private:
  Qp& qp_;
  Service service_;
  Requester requester_;
  Responder responder_;
};

}  // namespace

std::unique_ptr<Transport> make_connected_transport(Qp& qp) { return std::make_unique<Connected>(qp); }

}  // namespace verbsmith::soft
