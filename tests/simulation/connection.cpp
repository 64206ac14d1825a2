#include "simulation/connection.hpp"

#include "soft/engine/cm/qp_attributes.hpp"

namespace verbsmith::simulation {
namespace {

using soft::cm::Message;
using soft::cm::State;

constexpr std::uint8_t greeting = 0x5a;

/// Mostly so near the end that the connection's traffic wraps.
std::uint32_t first_psn(Random& random) {
  return random.percent(70) ? soft::psn_mask - random.below(40) : random.below(soft::psn_mask);
}

}  // namespace

Connection::Connection(Host& client, Host& server, bool must_succeed)
    : must_succeed_(must_succeed),
      listens_from_(client.world.now()),
      client_(*this, client),
      server_(*this, server) {
  Random& random = client.world.random;
  if (random.percent(10)) listens_from_ += random.below((must_succeed ? 50 : 600) * millisecond);
  client_.peer = &server_;
  server_.peer = &client_;
  client_.endpoint.pair_with(server_.endpoint);
  server_.endpoint.pair_with(client_.endpoint);
  client.after(random.below(100 * microsecond), [this] { client_.connect(); });
  if (must_succeed) return;
  for (Side* side : {&client_, &server_}) {
    const Time time = random.below(random.percent(70) ? 600 * microsecond : 30 * millisecond);
    if (random.percent(8)) {
      side->endpoint.host.after(time, [side] { side->disconnect(); });
    } else if (random.percent(4)) {
      side->endpoint.host.after(time, [side] { side->vanish(); });
    }
  }
}

void Connection::check_outcome() {
  client_.check_outcome();
  server_.check_outcome();
}

Connection::Side::Side(Connection& connection, simulation::Host& host)
    : endpoint(host, connection.must_succeed_),
      connection_(connection),
      world_(host.world),
      handshake_(*this, false, first_psn(world_.random)),
      mtu_(world_.random.between(IBV_MTU_256, IBV_MTU_4096)) {
  host.pollers.emplace_back([this] {
    if (!endpoint.is_done() || !peer->endpoint.is_done() || std::exchange(has_asked_to_disconnect_, true))
      return;
    endpoint.host.after(world_.random.below(10 * microsecond), [this] { disconnect(); });
  });
  host.on_death.emplace_back([this] { hang_up(); });
}

soft::cm::Offer Connection::Side::make_offer() {
  Random& random = world_.random;
  soft::cm::Offer offer = handshake_.own();
  offer.qp_num = endpoint.qp().number();
  offer.qp_type = IBV_QPT_RC;
  offer.mtu = mtu_;
  const bool replies = handshake_.is_passive();
  offer.responder_resources = replies ? handshake_.peer().initiator_depth : random.between(1, 16);
  offer.initiator_depth = replies ? handshake_.peer().responder_resources : random.between(1, 16);
  offer.retry_count = offer.rnr_retry_count = 7;
  if (!connection_.must_succeed_ && random.percent(20)) offer.rnr_retry_count = random.below(7);
  return offer;
}

void Connection::Side::move_qp(ibv_qp_state state) {
  const soft::cm::PathTerms path{
      .address = {.grh = {.dgid = endpoint.qp().port().gids().front().gid}, .is_global = 1, .port_num = 1},
      .mtu = mtu_,
      .ack_timeout = static_cast<std::uint8_t>(world_.random.between(10, 12))};
  ibv_qp_attr attributes{.qp_state = state};
  const int mask = soft::cm::qp_attributes(handshake_, path, IBV_QPT_RC, attributes);
  attributes.qp_access_flags |= newer::IBV_ACCESS_FLUSH_GLOBAL;
  if (world_.random.percent(80)) attributes.min_rnr_timer = world_.random.between(1, 18);
  endpoint.qp().modify(attributes, mask);
}

void Connection::Side::make_qp_ready() {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) move_qp(state);
  endpoint.start_receiving();
}

void Connection::Side::connect() {
  if (has_vanished_) return;
  handshake_.connect({.offer = make_offer(), .private_data = {greeting}});
}

void Connection::Side::on_request(const Message& request) {
  require(request.kind == Message::Kind::request && request.private_data.front() == greeting,
          "a request comes first");
  handshake_.on_request(request);
  endpoint.host.after(world_.random.below(100 * microsecond), [this] {
    if (handshake_.state() != State::requested) return;
    if (!connection_.must_succeed_ && world_.random.percent(5))
      return handshake_.reject(soft::cm::Reason::consumer);
    handshake_.set_terms(make_offer());
    make_qp_ready();
    handshake_.accept({greeting});
  });
}

void Connection::Side::disconnect() {
  const State state = handshake_.state();
  if (has_vanished_ ||
      (state != State::accepted && state != State::established && state != State::disconnecting))
    return;
  endpoint.fail();
  handshake_.disconnect();
}

void Connection::Side::vanish() {
  has_vanished_ = true;
  endpoint.fail();
  handshake_.finish();
}

Connection::Side::Dialing Connection::Side::dial() {
  if (world_.now() < connection_.listens_from_ || peer->has_vanished_ || peer->endpoint.host.is_dead())
    return Dialing::no_listener;
  if (world_.random.percent(3)) return Dialing::backlog_full;
  is_open_ = peer->is_open_ = true;
  return Dialing::connected;
}

// The channel loses nothing and keeps the order. What meets a partition waits for its end.
void Connection::Side::to_peer(std::function<void(Side&)> deliver) {
  simulation::Host& there = peer->endpoint.host;
  const Time sent = there.network.end_of_partition(endpoint.host, there);
  last_arrival_ = std::max(last_arrival_, sent + world_.random.below(50 * microsecond));
  there.after(last_arrival_ - world_.now(), [side = peer, deliver = std::move(deliver)] {
    if (side->is_open_) deliver(*side);
  });
}

void Connection::Side::send(const Message& message) noexcept {
  if (!is_open_) return;
  to_peer([message](Side& side) {
    side.handshake_.state() == State::idle ? side.on_request(message) : side.handshake_.on_message(message);
  });
}

void Connection::Side::hang_up() noexcept {
  if (std::exchange(is_open_, false)) to_peer([](Side& side) { side.handshake_.on_end(); });
}

void Connection::Side::set_alarm(Time delay) {
  endpoint.host.after(delay, [this] {
    if (!has_vanished_) handshake_.on_alarm();
  });
}

void Connection::Side::report(const soft::cm::Handshake::Report& report) {
  world_.record({report.type, static_cast<std::uint64_t>(report.status)});
  require(++events_.at(report.type) == 1, "the connection manager reports each event once");
  require(report.type != RDMA_CM_EVENT_CONNECT_RESPONSE || report.data->front() == greeting,
          "private data arrives");
  endpoint.host.after(world_.random.below(20 * microsecond), [this, type = report.type] { on_event(type); });
}

void Connection::Side::on_event(rdma_cm_event_type type) {
  if (has_vanished_) return;
  if (type == RDMA_CM_EVENT_CONNECT_RESPONSE && handshake_.state() != State::finished) {
    make_qp_ready();
    handshake_.confirm();
    endpoint.start_sending();
    world_.count("connection");
  } else if (type == RDMA_CM_EVENT_ESTABLISHED) {
    endpoint.start_sending();
  } else if (type == RDMA_CM_EVENT_DISCONNECTED) {
    disconnect();
    world_.count("disconnect");
  } else if (type == RDMA_CM_EVENT_REJECTED) {
    endpoint.fail();
    world_.count("rejection");
  }
}

void Connection::Side::check_outcome() {
  endpoint.check_outcome();
  if (endpoint.host.is_dead() || has_vanished_) return;
  const bool was_asked = this == &connection_.client_ || handshake_.own().qp_num != 0;
  require(!was_asked || times(RDMA_CM_EVENT_REJECTED) + times(RDMA_CM_EVENT_DISCONNECTED) == 1,
          "a connection ends with either a rejection or a disconnect");
  require(times(RDMA_CM_EVENT_TIMEWAIT_EXIT) == times(RDMA_CM_EVENT_DISCONNECTED),
          "the time wait follows a disconnect");
  require(!is_open_, "no channel is left open");
}

}  // namespace verbsmith::simulation
