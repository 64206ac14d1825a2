// A connected QP is a requester and a responder that share one peer.
#include "soft/transport/requester.hpp"
#include "soft/transport/responder.hpp"
#include "soft/transport/transports.hpp"

namespace verbsmith::soft {
namespace {

Service service_of(const Qp& qp) {
  if (qp.type() == IBV_QPT_RC) return Service::reliable;
  return qp.type() == IBV_QPT_UC ? Service::unreliable : Service::extended_reliable;
}

class Connected final : public Transport {
 public:
  explicit Connected(Qp& qp)
      : qp_(qp), service_(service_of(qp)), requester_(qp, service_), responder_(qp, service_) {}

  void receive(const Packet& packet) noexcept override {
    if (packet.header.service != service_) return;
    if (is_request(packet.header.operation)) {
      if (qp_.type() != IBV_QPT_XRC_SEND) responder_.receive(packet);
    } else if (qp_.is_reliable() && qp_.is_in_rts_or_sqd()) {
      requester_.receive(packet);
    }
  }

  void transmit() noexcept override {
    responder_.transmit();
    requester_.transmit();
  }

  void answer() noexcept override { responder_.answer(); }
  void begin_receiving() noexcept override { responder_.begin(); }
  void begin_sending() noexcept override { requester_.begin(); }

  void halt() noexcept override {
    const std::uint32_t peer = qp_.attributes.dest_qp_num;
    if (Link* link = Node::get().existing_link(peer)) {
      link->withdraw_loans(qp_.number(), 0);
      if (!responder_.is_refusing()) link->withdraw_loans(peer, 0);
    }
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
