// What a peer can say to the connection manager, on either side of a handshake, between the application's
// own calls.
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "fuzz/fuzz.hpp"
#include "soft/frontend/rdmacm/manager.hpp"
#include "soft/frontend/rdmacm/sockets.hpp"
#include "soft/soft.hpp"

namespace {

using namespace verbsmith::soft;
using cm::Address;
using cm::Id;
using cm::Message;
using cm::State;
using verbsmith::fuzz::Input;
using verbsmith::fuzz::require;

constexpr std::uint16_t bystander_port = 7000;
constexpr std::uint16_t victim_port = 7001;
constexpr std::uint16_t peer_port = 7002;
constexpr int most_steps = 12;

sockaddr_in loopback(std::uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; }
sockaddr* generic(sockaddr_in&& address) { return reinterpret_cast<sockaddr*>(&address); }
Address address_at(std::uint16_t port) { return Address::from(generic(loopback(port))); }

rdma_event_channel* open_channel() {
  rdma_event_channel* channel = cm::create_event_channel();
  require(channel != nullptr && fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0, "there is a channel");
  return channel;
}

rdma_cm_id* listening(rdma_event_channel* channel, rdma_port_space space, std::uint16_t port) {
  rdma_cm_id* id = nullptr;
  require(cm::create_id(channel, &id, nullptr, space) == 0 &&
              cm::bind_addr(id, generic(loopback(port))) == 0 && cm::listen(id, 1) == 0,
          "there is a listener");
  return id;
}

rdma_cm_id* connecting(rdma_event_channel* channel, rdma_port_space space, std::uint16_t port) {
  rdma_cm_id* id = nullptr;
  require(cm::create_id(channel, &id, nullptr, space) == 0 &&
              cm::resolve_addr(id, nullptr, generic(loopback(port)), 0) == 0 &&
              cm::resolve_route(id, 0) == 0 && cm::connect(id, nullptr) == 0,
          "a request goes out");
  return id;
}

/// Does now what the manager's thread would do at some time, so that an input repeats.
void read_socket(rdma_cm_id* handle) {
  const cm::Manager::Lock lock;
  Id& id = Id::of(handle);
  if (id.socket) errno_result([&] { cm::on_readable(id); });
}

struct Lasting {
  Lasting() {
    rdma_cm_id* listener = listening(quiet, RDMA_PS_TCP, bystander_port);
    rdma_cm_id* client = connecting(quiet, RDMA_PS_TCP, bystander_port);
    read_socket(listener);
    for (rdma_cm_event* event = nullptr; cm::get_cm_event(quiet, &event) == 0; cm::ack_cm_event(event)) {
      if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) cm::accept(bystander = event->id, nullptr);
      if (event->event == RDMA_CM_EVENT_CONNECT_RESPONSE) cm::establish(client);
      for (rdma_cm_id* id : {client, bystander}) {
        if (id != nullptr) read_socket(id);
      }
    }
  }

  int environment = setenv("VERBSMITH_FABRIC", ("fuzz-" + std::to_string(getpid())).c_str(), 1);
  rdma_event_channel* quiet = open_channel();
  rdma_event_channel* channel = open_channel();
  rdma_cm_id* bystander = nullptr;
  std::array<rdma_cm_id*, 2> listeners{listening(channel, RDMA_PS_TCP, victim_port),
                                       listening(channel, RDMA_PS_UDP, victim_port)};
  std::array<ListeningSocket, 2> peer_listeners{cm::listen_at({RDMA_PS_TCP, address_at(peer_port)}),
                                                cm::listen_at({RDMA_PS_UDP, address_at(peer_port)})};
};

/// One connection between an id and a peer that the input plays.
class Conversation {
 public:
  Conversation(const Lasting& lasting, bool is_datagram, bool is_passive)
      : channel_(lasting.channel), listener_(lasting.listeners.at(is_datagram ? 1 : 0)) {
    if (is_passive) {
      peer_ = cm::dial(default_host, listener_->ps, address_at(victim_port));
    } else {
      id_ = connecting(channel_, listener_->ps, peer_port);
      peer_ = names().accept(lasting.peer_listeners.at(is_datagram ? 1 : 0).socket);
    }
    require(static_cast<bool>(peer_), "the peer is let in");
  }

  void step(Input& input) {
    switch (input.take<std::uint8_t>() % 10) {
      case 0: return say(input.take_bytes(input.take<std::uint16_t>()));
      case 1:
      case 2: return say_message(input);
      case 3: return take_events();
      case 4: return on_id([](rdma_cm_id* id) { cm::accept(id, nullptr); });
      case 5: return on_id([](rdma_cm_id* id) { cm::reject(id, nullptr, 0); });
      case 6: return on_id(cm::establish);
      case 7: return on_id(cm::disconnect);
      case 8: return on_id([](rdma_cm_id* id) { cm::notify(id, IBV_EVENT_COMM_EST); });
      default: return on_id(give_qp);
    }
  }

  void end() {
    peer_.reset();
    for (int round = 0; round <= most_steps; ++round) {
      listen();
      take_events();
    }
    require(established_ <= 1 && disconnected_ <= 1, "a connection begins and ends at most once");
    require(listener_->ps == RDMA_PS_UDP || disconnected_ >= established_, "a peer that leaves is reported");
    if (id_ != nullptr) {
      cm::destroy_qp(id_);
      require(cm::destroy_id(id_) == 0, "the id can be destroyed");
    }
    const cm::Manager::Lock lock;
    require(Id::of(listener_).requests.empty(), "a request that is gone holds no place in the backlog");
  }

 private:
  static void give_qp(rdma_cm_id* id) {
    ibv_qp_init_attr attributes{.cap = {1, 1, 1, 1}, .qp_type = id->qp_type};
    cm::create_qp(id, nullptr, &attributes);
  }

  template <typename Call>
  void on_id(Call call) {
    if (id_ != nullptr) call(id_);
  }

  /// A message of the right size, with the version and the addresses that a peer would know.
  void say_message(Input& input) {
    Message message{.kind = input.take<Message::Kind>(),
                    .reason = input.take<cm::Reason>(),
                    .offer = input.take<cm::Offer>()};
    for (Address* address : {&message.source, &message.destination}) {
      *address = input.take<std::uint8_t>() < 192 ? address_at(victim_port) : input.take<Address>();
    }
    message.private_data.fill(input.take<std::uint8_t>());
    say(std::as_bytes(std::span(&message, 1)));
  }

  void say(std::span<const std::byte> bytes) {
    ::send(peer_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    listen();
  }

  void listen() {
    if (id_ != nullptr) return read_socket(id_);
    const cm::Manager::Lock lock;
    Id& listener = Id::of(listener_);
    cm::on_readable(listener);
    if (listener.requests.empty()) return;
    Id& request = *listener.requests.begin()->first;
    if (request.state() == State::incoming) cm::on_readable(request);
  }

  void take_events() {
    for (rdma_cm_event* event = nullptr; cm::get_cm_event(channel_, &event) == 0; cm::ack_cm_event(event)) {
      if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        require(id_ == nullptr, "a peer's socket makes one request");
        id_ = event->id;
      }
      require(event->id == id_, "an event is about the peer's own connection");
      const rdma_conn_param& terms = event->param.conn;
      cm::PrivateData copy;
      require(terms.private_data_len <= copy.size(), "private data fits its message");
      std::copy_n(static_cast<const std::uint8_t*>(terms.private_data), terms.private_data_len, copy.begin());
      established_ += event->event == RDMA_CM_EVENT_ESTABLISHED ? 1 : 0;
      disconnected_ += event->event == RDMA_CM_EVENT_DISCONNECTED ? 1 : 0;
    }
  }

  rdma_event_channel* channel_;
  rdma_cm_id* listener_;
  rdma_cm_id* id_ = nullptr;
  Descriptor peer_;
  int established_ = 0;
  int disconnected_ = 0;
};

}  // namespace

VERBSMITH_FUZZ {
  static const Lasting lasting;
  const auto role = input.take<std::uint8_t>();
  Conversation conversation(lasting, (role & 1) != 0, (role & 2) != 0);
  for (int step = 0; step < most_steps && !input.rest.empty(); ++step) conversation.step(input);
  conversation.end();

  const cm::Manager::Lock lock;
  require(Id::of(lasting.bystander).state() == State::established, "other connections stay up");
}
