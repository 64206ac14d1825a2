// The connection manager's protocol for one id: what is sent, and what each message or silence leads to.
//
// It does no I/O. Its Host carries the messages, reliably and in order, and tells it when the peer has gone.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>

#include "soft/engine/cm/message.hpp"
#include "soft/time.hpp"

namespace verbsmith::soft::cm {

enum class State : std::uint8_t {
  // Before the protocol begins.
  idle,
  bound,
  listening,
  address_resolved,
  route_resolved,
  incoming,  ///< passive: the request has yet to be read

  connecting,  ///< active: waits for the reply
  replied,     ///< active: has the reply, and has not confirmed it
  requested,   ///< passive: waits for the application to accept or reject
  accepted,    ///< passive: waits for the confirmation
  established,
  disconnecting,  ///< one side has disconnected
  finished,
};

class Handshake {
 public:
  /// An event for the application.
  struct Report {
    rdma_cm_event_type type;
    int status = 0;
    const PrivateData* data = nullptr;
    std::uint8_t room = 0;  ///< how much of `data` the application sees
    const char* detail = "";
  };

  class Host {
   public:
    enum class Dialing : std::uint8_t { connected, backlog_full, no_listener, port_down };

    /// Opens the way to the listener.
    virtual Dialing dial() = 0;
    /// A peer that is gone is noticed by `on_end`, so this cannot fail.
    virtual void send(const Message& message) noexcept = 0;
    /// Closes the way to the peer, who then gets `on_end`.
    virtual void hang_up() noexcept = 0;
    /// Asks for one call of `on_alarm`.
    virtual void set_alarm(Time delay) = 0;
    virtual void report(const Report& report) = 0;

   protected:
    ~Host() = default;
  };

  /// `psn` will be that of this side's first request.
  Handshake(Host& host, bool is_datagram, std::uint32_t psn) noexcept
      : host_(host), is_datagram_(is_datagram), own_{.psn = psn} {}

  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] bool is_passive() const noexcept { return is_passive_; }
  [[nodiscard]] const Offer& own() const noexcept { return own_; }
  [[nodiscard]] const Offer& peer() const noexcept { return peer_; }

  /// Moves to one of the states before the protocol begins.
  void prepare(State state) noexcept { state_ = state; }
  void set_ece(std::uint32_t vendor, std::uint32_t options) noexcept {
    own_.ece_vendor = vendor;
    own_.ece_options = options;
  }

  // The application's calls. The caller has checked the state.

  /// Sends the request, now or when the listener has room.
  void connect(const Message& request);
  /// The reply is sent apart from settling the terms, so that the QP can be made ready in between.
  void set_terms(const Offer& own) noexcept { own_ = own; }
  void accept(const PrivateData& data) noexcept;
  void reject(Reason reason, const PrivateData& data = {}) noexcept;
  /// Tells the passive side that the active one is ready.
  void confirm() noexcept;
  /// The passive side's QP has had a packet, so the confirmation need not be waited for.
  void note_established();
  /// Ends the connection from this side, or answers the peer's ending it.
  void disconnect();
  /// Ends it with no message and no report.
  void finish() noexcept;

  // What the host hears.

  /// False if `request` is not one that a peer could have sent.
  [[nodiscard]] static bool is_well_formed_request(const Message& request) noexcept;
  /// The host reports it, since that is the listener's event.
  void on_request(const Message& request) noexcept;
  void on_message(const Message& message);
  /// The peer has destroyed its id, died, or broken the protocol.
  void on_end();
  void on_alarm();

 private:
  void send_request();
  void on_reply(const Message& reply);
  void on_reject(Reason reason, const PrivateData& data = {});
  void on_disconnect();
  void enter_time_wait();

  Host& host_;
  State state_ = State::idle;
  bool is_datagram_;
  bool is_passive_ = false;
  bool disconnect_called_ = false;
  Offer own_;
  Offer peer_;
  std::unique_ptr<Message> unsent_;  ///< the request, until a listener has taken it
  unsigned unheard_attempts_ = 0;
};

}  // namespace verbsmith::soft::cm
