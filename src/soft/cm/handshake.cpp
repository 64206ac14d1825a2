#include "soft/cm/handshake.hpp"

#include <sys/socket.h>

#include <algorithm>

#include "soft/cm/manager.hpp"
#include "soft/cm/queue_pairs.hpp"

namespace verbsmith::soft::cm {
namespace {

using Kind = Message::Kind;

constexpr std::chrono::milliseconds retry_delay{10};
// Programs tell a client to connect just before they listen. On a NIC the request takes long enough to hide
// that, so here it is repeated for a while before it is rejected.
constexpr unsigned attempts_without_listener = 30;
constexpr std::chrono::milliseconds time_wait{1000};
constexpr std::chrono::milliseconds postponement{1};
constexpr unsigned most_postponements = 250;

enum class Reading { message, nothing, end };

Reading receive(const Id& id, Message& message) {
  for (;;) {
    const ssize_t size = ::recv(id.socket.get(), &message, sizeof message, MSG_TRUNC);
    if (size == sizeof message && message.version == Message::current_version) return Reading::message;
    if (size < 0 && errno == EAGAIN) return Reading::nothing;
    // A reset is reported ahead of what the peer sent before it closed.
    if (size >= 0 || errno != ECONNRESET) return Reading::end;
  }
}

void finish(Id& id) {
  id.state = State::finished;
  id.hang_up();
}

void enter_time_wait(Id& id) {
  finish(id);
  Manager::get().set_alarm(id, time_wait);
}

// The peer's limits, seen from this side: what it initiates, we respond to.
void describe_peer(Event& event, const Offer& peer) {
  rdma_conn_param& terms = event.param.conn;
  terms.responder_resources = peer.initiator_depth;
  terms.initiator_depth = peer.responder_resources;
  terms.flow_control = peer.flow_control;
  terms.retry_count = peer.retry_count;
  terms.rnr_retry_count = peer.rnr_retry_count;
  terms.srq = peer.srq;
  terms.qp_num = peer.qp_num;
}

void on_reject(Id& id, Reason reason, const PrivateData& data = {}) {
  finish(id);
  if (reason == Reason::unanswered) {
    id.post(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT).detail = "a port on the way is down";
  } else if (!id.is_datagram()) {
    id.post(RDMA_CM_EVENT_REJECTED, static_cast<int>(reason)).carry(data, private_room::reject);
  } else if (!id.passive) {
    const bool unheard = reason == Reason::no_listener || reason == Reason::wrong_transport;
    const auto status = unheard ? Reason::datagram_unsupported : Reason::datagram_rejected;
    id.post(RDMA_CM_EVENT_UNREACHABLE, static_cast<int>(status)).carry(data, private_room::datagram_reply);
  }
}

void on_reply(Id& id, const Message& reply) {
  id.peer = reply.offer;
  if (id.is_datagram()) {
    finish(id);
    Event& event = id.post(RDMA_CM_EVENT_ESTABLISHED);
    event.param.ud = {.ah_attr = id.path_to_peer(), .qp_num = id.peer.qp_num, .qkey = RDMA_UDP_QKEY};
    event.carry(reply.private_data, private_room::datagram_reply);
    return;
  }
  id.state = State::replied;
  Event& event = id.post(RDMA_CM_EVENT_CONNECT_RESPONSE);
  describe_peer(event, id.peer);
  event.carry(reply.private_data, private_room::reply);
}

void on_disconnect(Id& id) {
  if (id.disconnect_called) return enter_time_wait(id);
  id.hang_up();
  id.state = State::disconnecting;
  id.post(RDMA_CM_EVENT_DISCONNECTED);
}

// The peer destroyed its id, died, or broke the protocol. Its kernel would have said so.
void on_end(Id& id) {
  if (id.state == State::established || id.state == State::disconnecting) return on_disconnect(id);
  // The kernel reports nothing about a request's id before the application has accepted.
  if (id.state == State::requested) return finish(id);
  on_reject(id, Reason::consumer);
}

void on_message(Id& id, const Message& message) {
  const State state = id.state;
  if (message.kind == Kind::reply && state == State::connecting) {
    on_reply(id, message);
  } else if (message.kind == Kind::ready && id.passive && state != State::requested) {
    // `rdma_notify` or `rdma_disconnect` may have come first.
    if (state != State::accepted) return;
    id.state = State::established;
    id.post(RDMA_CM_EVENT_ESTABLISHED);
  } else if (message.kind == Kind::reject && (state == State::connecting || state == State::accepted)) {
    on_reject(id, message.reason, message.private_data);
  } else if (message.kind == Kind::disconnect && state == State::replied) {
    on_disconnect(id);
  } else {
    on_end(id);
  }
}

bool is_well_formed(const Message& request) {
  const auto is_ip = [](const Address& address) {
    return address.family == AF_INET6 || (address.family == AF_INET && address.is_ipv4());
  };
  return request.kind == Kind::request && is_ip(request.source) && is_ip(request.destination) &&
         request.offer.mtu >= IBV_MTU_256 && request.offer.mtu <= IBV_MTU_4096;
}

void on_request(Id& id, const Message& request) {
  Manager& manager = Manager::get();
  Id& listener = *id.listener;
  const auto local = locate(manager.devices, request.destination);
  const auto remote = locate(manager.devices, request.source);
  if (!local || !remote) refuse(EHOSTUNREACH, "the request is not between addresses of this host");
  if (const bool up = local->is_up(); !up || id.is_datagram() != (request.offer.qp_type == IBV_QPT_UD)) {
    send_reject(id, up ? Reason::wrong_transport : Reason::unanswered);
    return drop_request(id);
  }
  id.attach(*local);
  id.set_source(request.destination);
  id.set_destination(request.source, *remote);
  id.fill_path();
  id.path.mtu = std::min(id.path.mtu, request.offer.mtu);
  id.peer = request.offer;
  id.state = State::requested;
  // Until the application has this id, nothing else may be reported about it.
  manager.unwatch(id);

  Event& event = listener.post(RDMA_CM_EVENT_CONNECT_REQUEST);
  event.id = &id;
  event.listen_id = &listener;
  if (!id.is_datagram()) describe_peer(event, id.peer);
  event.carry(request.private_data,
              id.is_datagram() ? private_room::datagram_request : private_room::request);
}

void read_request(Id& id) {
  Message request;
  const Reading reading = receive(id, request);
  if (reading == Reading::nothing) return;
  if (reading == Reading::end || !is_well_formed(request) ||
      errno_result([&] { on_request(id, request); }) != 0) {
    drop_request(id);
  }
}

// A program that polls a CQ and the channel in turn may lose the processor between the two, to a peer that
// then finishes. It would see the disconnect first, and destroy its last completions with the QP. On a NIC a
// disconnect takes long enough to hide that, so here it waits for the next poll.
bool postpone_disconnect(Id& id) {
  if (id.state != State::established || id.postponements == most_postponements || !has_unseen_completions(id))
    return false;
  Manager::get().set_alarm(id, postponement);
  Manager::get().unwatch(id);
  ++id.postponements;
  return true;
}

void admit_requests(Id& listener) {
  while (listener.requests.size() < listener.backlog) {
    Descriptor socket = accept_member(listener.socket);
    if (!socket) return;
    auto owner = std::make_unique<Id>(listener.queue, listener.ps, listener.qp_type);
    Id& id = *owner;
    id.state = State::incoming;
    id.passive = true;
    id.listener = &listener;
    id.tos = listener.tos;
    id.socket = std::move(socket);
    Manager::get().watch(id);
    listener.requests.emplace(&id, std::move(owner));
    read_request(id);
  }
  // The rest wait, as they do on hardware, where a request beyond the backlog is sent again.
  Manager::get().unwatch(listener);
}

}  // namespace

void send(const Id& id, const Message& message) {
  ::send(id.socket.get(), &message, sizeof message, MSG_NOSIGNAL);
}

void send_request(Id& id) {
  if (!id.local.is_up()) return on_reject(id, Reason::unanswered);
  id.socket = dial(id.ps, id.destination);
  if (id.socket) {
    Manager::get().watch(id);
    send(id, *id.unsent);
    id.unsent.reset();
  } else if (errno == EAGAIN || ++id.unheard_attempts < attempts_without_listener) {
    Manager::get().set_alarm(id, retry_delay);
  } else {
    on_reject(id, Reason::no_listener);
  }
}

void confirm(Id& id) {
  send(id, {.kind = Kind::ready});
  if (id.state == State::replied) id.state = State::established;
}

void send_reject(Id& id, Reason reason, const PrivateData& data) {
  send(id, {.kind = Kind::reject, .reason = reason, .private_data = data});
  finish(id);
}

void send_disconnect(Id& id) {
  if (id.disconnect_called) return;
  if (id.state == State::disconnecting) {
    id.disconnect_called = true;
    enter_time_wait(id);
  } else if (id.state == State::established || id.state == State::accepted) {
    id.disconnect_called = true;
    id.state = State::disconnecting;
    send(id, {.kind = Kind::disconnect});
    id.post(RDMA_CM_EVENT_DISCONNECTED);
  }
}

void hand_over(Id& request) {
  Id& listener = *std::exchange(request.listener, nullptr);
  std::ignore = listener.requests.extract(&request).mapped().release();
  request.context = listener.context;
  Manager::get().watch(request);
  Manager::get().watch(listener);
}

void drop_request(Id& request) {
  Id& listener = *request.listener;
  listener.requests.erase(&request);
  Manager::get().watch(listener);
}

void on_readable(Id& id) {
  if (id.state == State::incoming) return read_request(id);
  if (id.state == State::listening) {
    if (errno_result([&] { admit_requests(id); }) == 0) return;
    // Out of descriptors, most likely. The socket stays readable, so look away for a while.
    Manager::get().unwatch(id);
    return Manager::get().set_alarm(id, retry_delay);
  }
  if (postpone_disconnect(id)) return;
  Message message;
  switch (receive(id, message)) {
    case Reading::message: return on_message(id, message);
    case Reading::end: return on_end(id);
    case Reading::nothing: return;
  }
}

void on_removal(Id& id) {
  finish(id);
  Manager::get().cancel_alarm(id);
  // A request that the application has yet to take just looks withdrawn.
  if (id.listener == nullptr) id.post(RDMA_CM_EVENT_DEVICE_REMOVAL);
}

void on_alarm(Id& id) {
  if (id.state == State::listening || id.state == State::established || id.state == State::disconnecting) {
    Manager::get().watch(id);
  } else if (id.state == State::finished) {
    id.post(RDMA_CM_EVENT_TIMEWAIT_EXIT);
  } else if (const int code = errno_result([&] { send_request(id); }); code != 0) {
    finish(id);
    id.post(RDMA_CM_EVENT_CONNECT_ERROR, -code);
  }
}

}  // namespace verbsmith::soft::cm
