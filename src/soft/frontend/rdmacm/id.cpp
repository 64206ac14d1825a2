#include "soft/frontend/rdmacm/id.hpp"

#include "soft/log.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "abi/cm.hpp"
#include "soft/fabric/hosts.hpp"
#include "soft/frontend/rdmacm/manager.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr std::uint16_t default_pkey = 0xffff;
constexpr std::uint8_t packet_lifetime = 16;
constexpr std::uint8_t selector_exactly = 2;
// What a peer can cause: an answer, a disconnect, and the end of the time wait.
constexpr int spare_event_count = 3;

const char* describe(State state) {
  switch (state) {
    case State::idle: return "has no address";
    case State::bound: return "is only bound";
    case State::listening: return "is listening";
    case State::address_resolved: return "has resolved an address but no route";
    case State::route_resolved: return "has resolved a route and is not connected";
    case State::connecting:
    case State::replied:
    case State::accepted: return "is connecting";
    case State::incoming:
    case State::requested: return "stands for an unanswered request";
    case State::established: return "is connected";
    case State::disconnecting: return "is disconnected";
    case State::finished: break;
  }
  return "has finished with its peer";
}

}  // namespace

Id::Id(std::shared_ptr<Channel> events, rdma_port_space space, ibv_qp_type type)
    : rdma_cm_id{.channel = events.get(), .ps = space, .qp_type = type},
      queue(std::move(events)),
      handshake(*this, type == IBV_QPT_UD, std::random_device()() & psn_mask) {
  for (int spare = 0; spare < spare_event_count; ++spare) spare_events.push_back(std::make_unique<Event>());
}

Id::~Id() {
  if (!inherited()) Manager::get().forget(*this);
}

Id& Id::of(rdma_cm_id* handle) {
  if (handle == nullptr) refuse(EINVAL, "the id is null");
  auto& id = static_cast<Id&>(*handle);
  if (id.inherited()) refuse(EINVAL, "the id belongs to the process that this one was forked from");
  if (id.local.device != nullptr && id.local.device->removed)
    refuse(ENODEV, "the id's device has been removed");
  return id;
}

void Id::require(std::initializer_list<State> allowed, const char* action) const {
  if (std::ranges::find(allowed, state()) == allowed.end()) {
    refuse(EINVAL, "an id that {} cannot {}", describe(state()), action);
  }
}

Device& Id::device() const {
  if (local.device == nullptr) {
    refuse(EINVAL, "the id has no device yet: bind it to an address of one, or resolve an address");
  }
  return *local.device;
}

void Id::set_source(const Address& address) {
  source = address;
  source.store(route.addr.src_storage);
}

void Id::set_destination(const Address& address, const Attachment& attachment) {
  destination = address;
  destination.store(route.addr.dst_storage);
  remote = attachment;
  route.addr.addr.ibaddr.dgid = remote.gid;
}

void Id::attach(const Attachment& attachment) {
  Manager::get().follow_device(*this);
  local = attachment;
  verbs = local.device->context;
  port_num = local.port_number;
  if (pd == nullptr) pd = local.device->default_pd;
  route.addr.addr.ibaddr.sgid = local.gid;
  route.addr.addr.ibaddr.pkey = default_pkey;
}

void Id::fill_path() {
  path = {
      .dgid = remote.gid,
      .sgid = local.gid,
      .dlid = htons(remote.port.lid),
      .slid = htons(local.port.lid),
      .hop_limit = path_to_peer().grh.hop_limit,
      .traffic_class = tos,
      .reversible = 1,
      .numb_path = 1,
      .pkey = default_pkey,
      .mtu_selector = selector_exactly,
      .mtu = static_cast<std::uint8_t>(local.port.active_mtu),
      .rate_selector = selector_exactly,
      .packet_life_time_selector = selector_exactly,
      .packet_life_time = packet_lifetime,
  };
  // On InfiniBand the subnet's administrator decides.
  if (local.is_ethernet() && ack_timeout.value_or(0) != 0) path.packet_life_time = *ack_timeout - 1;
  route.path_rec = &path;
  route.num_paths = 1;
}

Event& Id::post(int type, int status) {
  Channel::Events events;
  try {
    events.push_back(std::make_unique<Event>());
  } catch (const std::bad_alloc&) {
    if (spare_events.empty()) throw;
    events.splice(events.end(), spare_events, spare_events.begin());
  }
  Event& posted = *events.front();
  posted.id = posted.owner = this;
  abi::set_type(posted, type);
  posted.status = status;
  posted.epoch = epoch;
  queue->push(std::move(events));
  return posted;
}

// What the peer initiates, this side responds to.
void Id::describe_peer(Event& event) const {
  const Offer& peer = handshake.peer();
  rdma_conn_param& terms = event.param.conn;
  terms.responder_resources = peer.initiator_depth;
  terms.initiator_depth = peer.responder_resources;
  terms.flow_control = peer.flow_control;
  terms.retry_count = peer.retry_count;
  terms.rnr_retry_count = peer.rnr_retry_count;
  terms.srq = peer.srq;
  terms.qp_num = peer.qp_num;
}

void Id::report(const Handshake::Report& report) {
  Event& event = post(report.type, report.status);
  event.detail = report.detail;
  if (peer_has_other_version) {
    event.detail = "it runs another version of Verbsmith";
  } else if (report.status == static_cast<int>(Reason::no_listener) && !has_fabric_folder()) {
    event.detail = std::string("none of this user in this network namespace does") + advice_on_namespaces();
    if (serves_unmodified_program && does_another_user_listen(ps, destination.port))
      tell_unmodified_program(
          support::format("another user listens at port {}{}", destination.port, advice_on_namespaces()));
  }
  if (report.type == RDMA_CM_EVENT_CONNECT_RESPONSE) describe_peer(event);
  if (report.type == RDMA_CM_EVENT_ESTABLISHED && is_datagram()) {
    event.param.ud = {.ah_attr = path_to_peer(), .qp_num = handshake.peer().qp_num, .qkey = RDMA_UDP_QKEY};
  }
  if (report.data != nullptr) event.carry(*report.data, report.room);
}

Id::Dialing Id::dial() {
  if (!local.is_up() || Partitions().cut(way())) return Dialing::port_down;
  socket = cm::dial(remote.host, ps, destination);
  if (!socket) return errno == EAGAIN ? Dialing::backlog_full : Dialing::no_listener;
  Manager::get().watch(*this);
  return Dialing::connected;
}

void Id::send(const Message& message) noexcept {
  const bool is_first = message.kind == Message::Kind::request || message.kind == Message::Kind::reply;
  if (is_first && remote.host != local.host) {
    Message port{.kind = Message::Kind::port, .source = {.scope = local.host, .port = local.port.lid}};
    std::memcpy(&port.source.host, local.gid.raw, sizeof local.gid.raw);
    send(port);
  }
  ::send(socket.get(), &message, sizeof message, MSG_NOSIGNAL);
}

void Id::set_alarm(Time delay) { Manager::get().set_alarm(*this, delay); }

void Id::hang_up() noexcept {
  Manager::get().unwatch(*this);
  if (cut.is_here) errno_result([&] { Manager::get().close_when_healed(std::move(socket), way()); });
  socket.reset();
  cut = {};
}

}  // namespace verbsmith::soft::cm
