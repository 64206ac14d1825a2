#include "soft/frontend/rdmacm/sockets.hpp"

#include <sys/socket.h>

#include <algorithm>

#include "soft/frontend/rdmacm/manager.hpp"
#include "soft/frontend/rdmacm/queue_pairs.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr Time accept_retry = 10 * millisecond;
constexpr Time postponement = millisecond;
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

void on_request(Id& id, const Message& request) {
  Manager& manager = Manager::get();
  Id& listener = *id.listener;
  const auto local = locate(manager.devices, request.destination);
  const auto remote = locate(manager.devices, request.source);
  if (!local || !remote) refuse(EHOSTUNREACH, "the request is not between addresses of this host");
  if (const bool up = local->is_up(); !up || id.is_datagram() != (request.offer.qp_type == IBV_QPT_UD)) {
    id.handshake.reject(up ? Reason::wrong_transport : Reason::unanswered);
    return drop_request(id);
  }
  id.attach(*local);
  id.set_source(request.destination);
  id.set_destination(request.source, *remote);
  id.fill_path();
  id.path.mtu = std::min(id.path.mtu, request.offer.mtu);
  id.handshake.on_request(request);
  // Until the application has this id, nothing else may be reported about it.
  manager.unwatch(id);

  Event& event = listener.post(RDMA_CM_EVENT_CONNECT_REQUEST);
  event.id = &id;
  event.listen_id = &listener;
  if (!id.is_datagram()) id.describe_peer(event);
  event.carry(request.private_data,
              id.is_datagram() ? private_room::datagram_request : private_room::request);
}

void read_request(Id& id) {
  Message request;
  const Reading reading = receive(id, request);
  if (reading == Reading::nothing) return;
  if (reading == Reading::end || !Handshake::is_well_formed_request(request) ||
      errno_result([&] { on_request(id, request); }) != 0) {
    drop_request(id);
  }
}

// A program that polls a CQ and the channel in turn may lose the processor between the two, to a peer that
// then finishes. It would see the disconnect first, and destroy its last completions with the QP. On a NIC a
// disconnect takes long enough to hide that, so here it waits for the next poll.
bool postpone_disconnect(Id& id) {
  if (id.state() != State::established || id.postponements == most_postponements ||
      !has_unseen_completions(id))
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
    id.handshake.prepare(State::incoming);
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
  if (id.state() == State::incoming) return read_request(id);
  if (id.state() == State::listening) {
    if (errno_result([&] { admit_requests(id); }) == 0) return;
    // Out of descriptors, most likely. The socket stays readable, so look away for a while.
    Manager::get().unwatch(id);
    return Manager::get().set_alarm(id, accept_retry);
  }
  if (postpone_disconnect(id)) return;
  Message message;
  switch (receive(id, message)) {
    case Reading::message: return id.handshake.on_message(message);
    case Reading::end: return id.handshake.on_end();
    case Reading::nothing: return;
  }
}

void on_removal(Id& id) {
  id.handshake.finish();
  Manager::get().cancel_alarm(id);
  // A request that the application has yet to take just looks withdrawn.
  if (id.listener == nullptr) id.post(RDMA_CM_EVENT_DEVICE_REMOVAL);
}

void on_alarm(Id& id) {
  // In these states, the alarm only ends a pause in the reading.
  const State state = id.state();
  const bool is_paused =
      state == State::listening || state == State::established || state == State::disconnecting;
  is_paused ? Manager::get().watch(id) : id.handshake.on_alarm();
}

}  // namespace verbsmith::soft::cm
