#include "soft/engine/cm/handshake.hpp"

#include "soft/refusal.hpp"

namespace verbsmith::soft::cm {
namespace {

using Kind = Message::Kind;

constexpr Time retry_delay = 10 * millisecond;
// Programs tell a client to connect just before they listen. On a NIC the request takes long enough to hide
// that, so here it is repeated for a while before it is rejected.
constexpr unsigned attempts_without_listener = 30;
constexpr Time time_wait = second;

}  // namespace

void Handshake::connect(const Message& request) {
  unsent_ = std::make_unique<Message>(request);
  own_ = request.offer;
  send_request();
  if (state_ != State::finished) state_ = State::connecting;
}

void Handshake::send_request() {
  const Host::Dialing outcome = host_.dial();
  if (outcome == Host::Dialing::connected) {
    host_.send(*std::exchange(unsent_, nullptr));
  } else if (outcome == Host::Dialing::port_down) {
    on_reject(Reason::unanswered);
  } else if (outcome == Host::Dialing::backlog_full || ++unheard_attempts_ < attempts_without_listener) {
    host_.set_alarm(retry_delay);
  } else {
    on_reject(Reason::no_listener);
  }
}

void Handshake::accept(const PrivateData& data) noexcept {
  host_.send({.kind = Kind::reply, .offer = own_, .private_data = data});
  state_ = State::accepted;
  if (is_datagram_) finish();
}

void Handshake::reject(Reason reason, const PrivateData& data) noexcept {
  host_.send({.kind = Kind::reject, .reason = reason, .private_data = data});
  finish();
}

void Handshake::confirm() noexcept {
  host_.send({.kind = Kind::ready});
  if (state_ == State::replied) state_ = State::established;
}

void Handshake::note_established() {
  state_ = State::established;
  host_.report({RDMA_CM_EVENT_ESTABLISHED});
}

void Handshake::disconnect() {
  if (disconnect_called_) return;
  if (state_ == State::disconnecting) {
    disconnect_called_ = true;
    enter_time_wait();
  } else if (state_ == State::established || state_ == State::accepted) {
    disconnect_called_ = true;
    state_ = State::disconnecting;
    host_.send({.kind = Kind::disconnect});
    host_.report({RDMA_CM_EVENT_DISCONNECTED});
  }
}

void Handshake::finish() noexcept {
  state_ = State::finished;
  host_.hang_up();
}

void Handshake::enter_time_wait() {
  finish();
  host_.set_alarm(time_wait);
}

bool Handshake::is_well_formed_request(const Message& request) noexcept {
  const auto is_ip = [](const Address& address) {
    return address.family == AF_INET6 || (address.family == AF_INET && address.is_ipv4());
  };
  return request.kind == Kind::request && is_ip(request.source) && is_ip(request.destination) &&
         request.offer.mtu >= IBV_MTU_256 && request.offer.mtu <= IBV_MTU_4096;
}

void Handshake::on_request(const Message& request) noexcept {
  is_passive_ = true;
  peer_ = request.offer;
  state_ = State::requested;
}

void Handshake::on_message(const Message& message) {
  if (message.kind == Kind::reply && state_ == State::connecting) {
    on_reply(message);
  } else if (message.kind == Kind::ready && is_passive_ && state_ != State::requested) {
    // `rdma_notify` or `rdma_disconnect` may have come first.
    if (state_ == State::accepted) note_established();
  } else if (message.kind == Kind::reject && (state_ == State::connecting || state_ == State::accepted)) {
    on_reject(message.reason, message.private_data);
  } else if (message.kind == Kind::disconnect && state_ == State::replied) {
    on_disconnect();
  } else {
    on_end();
  }
}

void Handshake::on_reply(const Message& reply) {
  peer_ = reply.offer;
  if (is_datagram_) {
    finish();
    host_.report({RDMA_CM_EVENT_ESTABLISHED, 0, &reply.private_data, private_room::datagram_reply});
  } else {
    state_ = State::replied;
    host_.report({RDMA_CM_EVENT_CONNECT_RESPONSE, 0, &reply.private_data, private_room::reply});
  }
}

void Handshake::on_reject(Reason reason, const PrivateData& data) {
  finish();
  if (reason == Reason::unanswered) {
    host_.report({.type = RDMA_CM_EVENT_UNREACHABLE,
                  .status = -ETIMEDOUT,
                  .detail = "a port on the way is down, or the hosts are partitioned"});
  } else if (!is_datagram_) {
    host_.report({RDMA_CM_EVENT_REJECTED, static_cast<int>(reason), &data, private_room::reject});
  } else if (!is_passive_) {
    const bool unheard = reason == Reason::no_listener || reason == Reason::wrong_transport;
    const auto status = unheard ? Reason::datagram_unsupported : Reason::datagram_rejected;
    host_.report({RDMA_CM_EVENT_UNREACHABLE, static_cast<int>(status), &data, private_room::datagram_reply});
  }
}

void Handshake::on_disconnect() {
  if (disconnect_called_) return enter_time_wait();
  host_.hang_up();
  state_ = State::disconnecting;
  host_.report({RDMA_CM_EVENT_DISCONNECTED});
}

// On a NIC, the peer's kernel would have sent a rejection or a disconnect for it.
void Handshake::on_end() {
  if (state_ == State::established || state_ == State::disconnecting) return on_disconnect();
  // The kernel reports nothing about a request's id before the application has accepted.
  if (state_ == State::requested) return finish();
  on_reject(Reason::consumer);
}

void Handshake::on_alarm() {
  if (state_ == State::finished) {
    host_.report({RDMA_CM_EVENT_TIMEWAIT_EXIT});
  } else if (const int code = errno_result([&] { send_request(); }); code != 0) {
    finish();
    host_.report({RDMA_CM_EVENT_CONNECT_ERROR, -code});
  }
}

}  // namespace verbsmith::soft::cm
