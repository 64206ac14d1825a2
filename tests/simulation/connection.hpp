// Two endpoints, and the handshake of the connection manager that connects and disconnects them.
#pragma once

#include "simulation/endpoint.hpp"
#include "soft/engine/cm/handshake.hpp"

namespace verbsmith::simulation {

class Connection {
 public:
  /// Unless it `must_succeed`, the listener may be absent or reject, and either side may leave at any time.
  Connection(Host& client, Host& server, bool must_succeed);

  /// When nothing happens any more.
  void check_outcome();

 private:
  /// What an application and its kernel do on one side.
  class Side final : private soft::cm::Handshake::Host {
   public:
    Side(Connection& connection, simulation::Host& host);

    void connect();
    /// Destroys the id, as a process that exits does.
    void vanish();
    void disconnect();
    void check_outcome();

    Endpoint endpoint;
    Side* peer = nullptr;

   private:
    Dialing dial() override;
    void send(const soft::cm::Message& message) noexcept override;
    void hang_up() noexcept override;
    void set_alarm(Time delay) override;
    void report(const soft::cm::Handshake::Report& report) override;

    void to_peer(std::function<void(Side&)> deliver);
    void on_request(const soft::cm::Message& request);
    void on_event(rdma_cm_event_type type);
    soft::cm::Offer make_offer();
    void move_qp(ibv_qp_state state);
    void make_qp_ready();
    [[nodiscard]] unsigned times(rdma_cm_event_type type) const { return events_.at(type); }

    Connection& connection_;
    World& world_;
    soft::cm::Handshake handshake_;
    std::uint8_t mtu_;
    bool is_open_ = false;  ///< the channel to the peer
    Time last_arrival_ = 0;
    bool has_vanished_ = false;
    bool has_asked_to_disconnect_ = false;
    std::array<unsigned, RDMA_CM_EVENT_TIMEWAIT_EXIT + 1> events_{};
  };

  bool must_succeed_;
  Time listens_from_;
  Side client_;
  Side server_;
};

}  // namespace verbsmith::simulation
