#include "soft/frontend/rdmacm/sockets.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <atomic>

#include "soft/frontend/rdmacm/manager.hpp"
#include "soft/frontend/rdmacm/queue_pairs.hpp"
#include "soft/log.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr Time accept_retry = 10 * millisecond;
constexpr Time postponement = millisecond;
constexpr unsigned most_postponements = 250;
constexpr std::uint8_t longest_packet_life_time = 30;

enum class Reading { message, nothing, end };

bool begins_cut(Message::Kind kind) {
  return kind == Message::Kind::cut || kind == Message::Kind::partitioned;
}

// The answer tells the peer the same.
void turn_away_version(Id& id, std::uint16_t version) {
  static std::atomic<bool> has_warned = false;
  id.peer_has_other_version = true;
  send_notice(id.socket, Message::Kind::reject);
  if (has_warned.exchange(true)) return;
  warn(
      "a process on this fabric runs another version of Verbsmith, so the two cannot connect: its messages "
      "have format {}, and ours {}",
      version, Message::current_version);
}

Reading read_socket(Id& id, Message& message) {
  for (;;) {
    message.version = Message::current_version;
    const ssize_t size = ::recv(id.socket.get(), &message, sizeof message, MSG_TRUNC);
    if (message.version != Message::current_version) {
      turn_away_version(id, message.version);
      return Reading::end;
    }
    if (size == sizeof message) return Reading::message;
    if (size < 0 && errno == EAGAIN) return Reading::nothing;
    // A reset is reported ahead of what the peer sent before it closed.
    if (size >= 0 || errno != ECONNRESET) return Reading::end;
  }
}

void on_port(Id& id, const Address& port) {
  if (id.state() != State::incoming && id.state() != State::connecting) return;
  id.remote = {.port = {.lid = port.port}, .gid = port.gid(), .host = port.scope};
  if (id.state() == State::incoming) return;
  id.route.addr.addr.ibaddr.dgid = id.path.dgid = id.remote.gid;
  id.path.dlid = htons(id.remote.port.lid);
}

/// The next message for the handshake. What comes across a cut waits until that has healed.
Reading receive(Id& id, Message& message) {
  constexpr std::size_t most_held = 8;  // more than any handshake has
  Cut& cut = id.cut;
  for (;;) {
    if (!cut.is_on() && !cut.held.empty()) {
      message = cut.held.front();
      cut.held.erase(cut.held.begin());
      return Reading::message;
    }
    if (cut.has_ended && !cut.is_on()) return Reading::end;
    const Reading reading = cut.has_ended ? Reading::nothing : read_socket(id, message);
    if (reading == Reading::nothing) {
      if (cut.has_ended) Manager::get().unwatch(id);
      return reading;
    }
    if (reading == Reading::end || cut.held.size() == most_held) {
      cut.has_ended = true;
    } else if (message.kind == Message::Kind::port) {
      on_port(id, message.source);
    } else if (begins_cut(message.kind) || message.kind == Message::Kind::healed) {
      // A request that has not been read has no connection to cut, and would keep its place in the backlog.
      cut.is_there = begins_cut(message.kind) && id.state() != State::incoming;
      cut.is_shared = message.kind == Message::Kind::partitioned;
    } else if (cut.is_on()) {
      cut.held.push_back(message);
    } else {
      return reading;
    }
  }
}

void read_messages(Id& id) {
  do {
    Message message;
    switch (receive(id, message)) {
      case Reading::message: id.handshake.on_message(message); break;
      case Reading::end: return id.handshake.on_end();
      case Reading::nothing: return;
    }
  } while (id.socket && (!id.cut.held.empty() || id.cut.has_ended));
}

void on_request(Id& id, const Message& request) {
  Manager& manager = Manager::get();
  Id& listener = *id.listener;
  const auto local = locate(manager.devices, request.destination);
  const bool is_foreign = !same_gid(id.remote.gid, {});
  const auto remote = is_foreign ? id.remote : locate(manager.devices, request.source);
  if (!local || !remote) refuse(EHOSTUNREACH, "the request names an address that its host does not have");
  const bool up = local->is_up() && !Partitions().cut_off(request.source.gid(), remote->host);
  if (!up || id.is_datagram() != (request.offer.qp_type == IBV_QPT_UD)) {
    id.handshake.reject(up ? Reason::wrong_transport : Reason::unanswered);
    return drop_request(id);
  }
  id.attach(*local);
  id.set_source(request.destination);
  id.set_destination(request.source, *remote);
  id.fill_path();
  id.path.mtu = std::min(id.path.mtu, request.offer.mtu);
  // As in the kernel, the request's path decides, whatever options the listener has.
  if (const auto path = RequestPath::of(request)) {
    id.path.traffic_class = path->traffic_class;
    id.path.packet_life_time = std::min(path->packet_life_time, longest_packet_life_time);
  }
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

bool is_notice_next(const Id& id) {
  Message message;
  return ::recv(id.socket.get(), &message, sizeof message, MSG_PEEK) > 0 && begins_cut(message.kind);
}

// A program that polls a CQ and the channel in turn may lose the processor between the two, to a peer that
// then finishes. It would see the disconnect first, and destroy its last completions with the QP. On a NIC a
// disconnect takes long enough to hide that, so here it waits for the next poll.
bool postpone_disconnect(Id& id) {
  if (strict::is_on(strict::Rule::cm_races)) return false;
  if (id.state() != State::established || id.postponements == most_postponements || id.cut.is_on() ||
      is_notice_next(id) || !has_unseen_completions(id))
    return false;
  Manager::get().set_alarm(id, postponement);
  Manager::get().unwatch(id);
  ++id.postponements;
  return true;
}

void admit_requests(Id& listener) {
  while (listener.requests.size() < listener.backlog) {
    Descriptor socket = names().accept(listener.socket);
    if (!socket) return;
    auto owner = std::make_unique<Id>(listener.queue, listener.ps, listener.qp_type);
    Id& id = *owner;
    id.handshake.prepare(State::incoming);
    id.listener = &listener;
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
  if (!postpone_disconnect(id)) read_messages(id);
}

void set_cut(Id& id, Message::Kind notice) {
  const bool is_cut = begins_cut(notice);
  Cut& cut = id.cut;
  if (std::exchange(cut.is_here, is_cut) == is_cut) return;
  send_notice(id.socket, notice);
  // Until the application has the id, nothing may be reported about it.
  if (is_cut || id.listener != nullptr) return;
  // A peer that has died behind the cut, or is stopped, cannot say that it has healed.
  if (cut.has_ended || cut.is_shared) cut.is_there = false;
  read_messages(id);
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
