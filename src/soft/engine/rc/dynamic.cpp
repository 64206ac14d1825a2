// DC and SRD. An initiator is an RC requester that connects to one target at a time, with a packet ahead of
// its first request. A target answers each initiator through an RC QP of its own, which no front end sees.
#include <map>

#include "soft/engine/efa_network.hpp"
#include "soft/engine/rc/requester.hpp"
#include "soft/log.hpp"

namespace verbsmith::soft {
namespace {

class Dynamic final : public Transport, private EventListener {
 public:
  explicit Dynamic(Qp& qp) : qp_(qp), requester_(qp, Service::dynamic) {}

  void receive(const Packet& packet) noexcept override {
    const Header& header = packet.header;
    if (header.service != Service::dynamic) return;
    if (header.type == PacketType::connect) {
      errno_result([&] { accept(packet); });
    } else if (is_request(header.type)) {
      serve(packet);
    } else if (qp_.dynamic().initiates) {
      requester_.receive(packet);
    }
  }

  void transmit() noexcept override { requester_.transmit(); }
  void begin_sending() noexcept override { requester_.begin(); }
  bool reset_stream(std::uint16_t stream) noexcept override { return requester_.reset_stream(stream); }

  void halt() noexcept override {
    qp_.existing_path().revoke_single_copies(qp_.number());
    requester_.halt();
    // One of them may be at work further up the stack, so they stay until the QP goes.
    for (auto& [source, connection] : connections_) connection.responder->hang_up();
  }

  [[nodiscard]] bool is_sending() const noexcept override { return requester_.has_outstanding(); }

  void report(ibv_qp_attr& attributes) const noexcept override {
    if (qp_.is_in_rts_or_sqd()) attributes.sq_psn = requester_.next_psn();
  }

 private:
  /// No initiator says when it has gone. One that has been dropped connects again at its next retry.
  static constexpr std::size_t max_connections = 1 << 14;

  struct Connection {
    std::unique_ptr<Qp> responder;
    std::uint32_t id = 0;
    ibv_gid source{};
    std::uint64_t last_use = 0;
  };

  void accept(const Packet& packet) {
    const Header& header = packet.header;
    if (!qp_.dynamic().is_target || packet.payload.size() != sizeof(ibv_gid)) return;
    if (header.address != qp_.dynamic().key) return refuse_key(header);
    auto known = connections_.find(header.source);
    if (known == connections_.end()) {
      if (connections_.size() == max_connections) {
        connections_.erase(std::ranges::min_element(connections_, {},
                                                    [](const auto& entry) { return entry.second.last_use; }));
      }
      known = connections_.emplace(header.source, Connection{qp_.make_responder(*this)}).first;
    } else if (known->second.id == header.srq && known->second.responder->state() != IBV_QPS_RESET) {
      return;
    }
    Connection& connection = known->second;
    connection.id = header.srq;
    connection.last_use = ++uses_;
    std::memcpy(&connection.source, packet.payload.data(), sizeof connection.source);
    connection.responder->answer_for(qp_, header);
  }

  void refuse_key(const Header& header) noexcept {
    log_error("QP {:#x} refused QP {:#x}: its key is {:#x}, and the request has {:#x}", qp_.number(),
              header.source, qp_.dynamic().key, header.address);
    ++qp_.traffic().responder_errors;
    qp_.engine()
        .router()
        .path_to(header.source)
        .post({.type = PacketType::acknowledge,
               .service = Service::dynamic,
               .destination = header.source,
               .psn = header.psn,
               .key = static_cast<std::uint32_t>(efa_network::has(qp_.port()) ? efa_network::no_such_qp
                                                                              : Syndrome::access_error),
               .source = qp_.number()},
              nullptr);
  }

  void serve(const Packet& packet) noexcept {
    const auto known = connections_.find(packet.header.source);
    if (known == connections_.end()) return;
    Connection& connection = known->second;
    if (connection.id != packet.header.srq || !connection.responder->is_receiving()) return;
    connection.last_use = ++uses_;
    qp_.set_latest_source(connection.source);
    connection.responder->transport().receive(packet);
    qp_.traffic() += std::exchange(connection.responder->traffic(), {});
  }

  // A connection's failure is its initiator's alone. But a CQ that has overrun is fatal to the target too.
  void on_event(ibv_event_type event) noexcept override {
    if (event == IBV_EVENT_QP_FATAL) qp_.note_overrun();
  }

  Qp& qp_;
  Requester requester_;
  std::map<std::uint32_t, Connection> connections_;  ///< by the initiator's number
  std::uint64_t uses_ = 0;
};

}  // namespace

std::unique_ptr<Transport> make_dynamic_transport(Qp& qp) { return std::make_unique<Dynamic>(qp); }

std::unique_ptr<Qp> Qp::make_responder(EventListener& listener) const {
  QpPlan plan(device(),
              {.domain = domain_.get().get(),
               .send_cq = receive_cq(),
               .receive_cq = receive_cq(),
               .srq = srq(),
               .is_sized_by_card = true,
               .most_bytes_in_completion = most_bytes_in_completion_},
              {});
  auto responder = std::make_unique<Qp>(context_, plan, listener, number_);
  responder->is_dynamic_responder_ = true;
  responder->transport_ = make_connected_transport(*responder);
  return responder;
}

void Qp::answer_for(const Qp& target, const Header& connect) noexcept {
  hang_up();
  attributes_ = target.attributes_;
  attributes_.qp_state = IBV_QPS_RTR;
  attributes_.dest_qp_num = next_hop_ = connect.source;
  attributes_.ah_attr.dlid = static_cast<std::uint16_t>(connect.key);
  attributes_.rq_psn = connect.psn & psn_mask;
  attributes_.max_dest_rd_atomic = efa_network::has(*target.port_)
                                       ? efa_network::reads_in_flight
                                       : static_cast<std::uint8_t>(device().limits().max_qp_rd_atom);
  port_ = target.port_;
  transport_->begin_receiving();
}

void Qp::aim_at(const DynamicPeer& peer) noexcept {
  route_ = peer.route;
  attributes_.dest_qp_num = peer.number;
  attributes_.ah_attr.is_global = peer.route.global ? 1 : 0;
  attributes_.ah_attr.grh.dgid = peer.route.destination;
  attributes_.ah_attr.dlid = peer.route.destination_lid;
  aim_at_peer();
}

}  // namespace verbsmith::soft
