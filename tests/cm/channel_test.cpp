// Asynchronous ids.
#include <poll.h>

#include <set>

#include "cm/peers.hpp"
#include "support/strict.hpp"

namespace verbsmith::test {
namespace {

using enum CmEventType;

CmEvent expect(const CmChannel& channel, CmEventType type) {
  CmEvent event = channel.wait(patience);
  EXPECT_EQ(event.type, type) << event.failure;
  return event;
}

bool is_readable(int fd) {
  pollfd state{.fd = fd, .events = POLLIN};
  return ::poll(&state, 1, 0) == 1;
}

class Channel : public ::testing::Test {
 protected:
  void listen(PortSpace space = PortSpace::tcp, int backlog = 0) {
    listener = passive.create_id(space);
    listener.bind(own_address());
    const Breaks on_purpose("loopback-listener");
    listener.listen(backlog);
  }

  /// An id that is ready to connect to the listener.
  CmId routed_id() {
    CmId id = active.create_id(listener.port_space());
    id.resolve_address(listener.local_address());
    EXPECT_EQ(expect(active, address_resolved).id, id);
    id.resolve_route();
    expect(active, route_resolved);
    return id;
  }

  CmChannel active = CmChannel::create();
  CmChannel passive = CmChannel::create();
  CmId listener;
};

TEST_F(Channel, EventsOfAConnectionFromStartToEnd) {
  listen();
  int application_state = 0;
  listener.native()->context = &application_state;
  const CmId client = routed_id();
  client.create_qp();
  client.set_ack_timeout(21);
  client.connect({.private_data = "ping", .responder_resources = 1, .initiator_depth = 2});

  const CmEvent request = expect(passive, connect_request);
  EXPECT_EQ(request.listener, listener);
  EXPECT_EQ(request.private_data().text(), "ping");
  EXPECT_EQ(request.parameters.responder_resources, 2);
  EXPECT_EQ(request.parameters.initiator_depth, 1);
  EXPECT_EQ(request.parameters.qp_num, client.qp().number());
  const CmId& server = request.id;
  EXPECT_EQ(server.native()->context, &application_state);
  server.create_qp();
  server.accept({.private_data = "pong"});

  EXPECT_EQ(expect(active, established).private_data().text(), "pong");
  EXPECT_EQ(expect(passive, established).id, server);
  EXPECT_EQ(client.qp().query().attributes.timeout, 21);
  expect_delivery(client.qp(), server.qp());

  client.disconnect();
  expect(passive, disconnected);
  EXPECT_EQ(server.qp().state(), QpState::rts);
  server.disconnect();
  expect(active, disconnected);
  expect(active, timewait_exit);
  expect(passive, timewait_exit);
}

TEST_F(Channel, IsReadableExactlyWhileAnEventWaits) {
  EXPECT_FALSE(is_readable(active.fd()));
  EXPECT_FALSE(active.poll());
  EXPECT_ERROR(active.wait(1ms), ETIMEDOUT);
  CmId id = active.create_id();
  id.resolve_address(own_address(1));
  Wait(patience).until_readable({active.fd()}, "the event");
  id.close();
  EXPECT_FALSE(is_readable(active.fd()));
  EXPECT_FALSE(active.poll());
}

TEST_F(Channel, DroppingARequestOrItsListenerRejectsIt) {
  listen();
  const CmId first = routed_id();
  const CmId second = routed_id();
  first.create_qp();
  first.connect();
  expect(passive, connect_request);
  const CmEvent rejection = expect(active, rejected);
  EXPECT_EQ(rejection.status, 28);
  EXPECT_THROW(rejection.check(), Rejected);
  EXPECT_EQ(first.qp().state(), QpState::error);

  second.create_qp();
  second.connect();
  Wait(patience).until_readable({passive.fd()}, "the request");
  listener.close();
  EXPECT_EQ(expect(active, rejected).id, second);
}

TEST_F(Channel, AWithdrawnRequestCannotBeAccepted) {
  listen();
  CmId client = routed_id();
  client.create_qp();
  client.connect();
  const CmId server = expect(passive, connect_request).id;
  server.create_qp();
  client.close();
  const auto ask_until_refused = [&] {
    for (const Wait limit = Wait(patience).started(); !limit.expired(); std::this_thread::yield()) {
      std::ignore = server.transition_to(QpState::init);
    }
  };
  EXPECT_ERROR(ask_until_refused(), ECONNABORTED, "withdrawn");
  EXPECT_ERROR(server.accept(), ECONNABORTED, "withdrawn");
  EXPECT_FALSE(passive.poll());
}

TEST_F(Channel, RequestsBeyondTheBacklogWait) {
  listen(PortSpace::tcp, 1);
  const std::array clients{routed_id(), routed_id()};
  for (const CmId& client : clients) client.connect({.qp_num = 100U + client.local_address().port()});
  std::set<std::uint16_t> ports;
  while (ports.size() < clients.size())
    ports.insert(expect(passive, connect_request).id.peer_address().port());
  EXPECT_EQ(ports, (std::set{clients[0].local_address().port(), clients[1].local_address().port()}));
}

TEST_F(Channel, ConnectsQueuePairsThatTheApplicationManages) {
  const auto make_ready = [](const CmId& id, const QueuePair& qp) {
    for (const QpState state : {QpState::init, QpState::rtr, QpState::rts}) {
      const auto [attributes, mask] = id.transition_to(state);
      qp.modify(attributes, mask);
    }
  };
  listen();
  const CmId client = routed_id();
  const QueuePair client_qp = client.pd().create_qp(QpOptions{});
  client.set_local_ece({.vendor_id = 0x1234, .options = 5});
  client.connect({.qp_num = client_qp.number()});

  const CmId server = expect(passive, connect_request).id;
  EXPECT_EQ(server.remote_ece().vendor_id, 0x1234U);
  EXPECT_EQ(server.remote_ece().options, 5U);
  const QueuePair server_qp = server.pd().create_qp(QpOptions{});
  make_ready(server, server_qp);
  server.accept({.qp_num = server_qp.number()});

  EXPECT_EQ(expect(active, connect_response).parameters.qp_num, server_qp.number());
  make_ready(client, client_qp);
  EXPECT_FALSE(is_readable(passive.fd()));
  client.establish();
  expect(passive, established);
  server.notify_established();
  expect_delivery(client_qp, server_qp);
  expect_delivery(server_qp, client_qp);
}

/// Sends a datagram to `peer`, and checks that `receiver` gets it.
void expect_datagram(const CmId& sender, const DatagramPeer& peer, const CmId& receiver) {
  const auto route = sender.pd().create_address_handle(peer.route);
  const auto source = sender.pd().allocate(8);
  const auto target = receiver.pd().allocate(grh_size + 8);
  std::ranges::fill(source.bytes(), std::byte{3});
  receiver.qp().post_recv(target.slice());
  sender.qp().post_send_to(source.slice(), route.to(peer.qp_num, peer.qkey));
  EXPECT_TRUE(sender.wait_send(patience).ok());
  EXPECT_EQ(receiver.wait_recv(patience).check().src_qp(), sender.qp().number());
  EXPECT_THAT(target.bytes().subspan(grh_size), ::testing::Each(std::byte{3}));
}

TEST_F(Channel, LooksUpADatagramService) {
  listen(PortSpace::udp);
  const CmId client = routed_id();
  client.create_qp();
  client.connect({.private_data = "where"});
  const CmEvent request = expect(passive, connect_request);
  EXPECT_EQ(request.private_data().text(), "where");
  EXPECT_EQ(request.private_data().size(), 180U);
  request.id.create_qp();
  request.id.accept({.private_data = "here"});

  const CmEvent answer = expect(active, established);
  EXPECT_EQ(answer.private_data().text(), "here");
  EXPECT_EQ(answer.private_data().size(), 136U);
  EXPECT_EQ(answer.datagram.qp_num, request.id.qp().number());
  expect_datagram(client, answer.datagram, request.id);
}

TEST_F(Channel, ARefusedDatagramServiceIsUnreachable) {
  listen(PortSpace::udp);
  const CmId refused = routed_id();
  const CmId unheard = routed_id();
  refused.connect();
  expect(passive, connect_request).id.reject();
  EXPECT_EQ(expect(active, unreachable).status, 2);
  listener.close();
  unheard.connect();
  EXPECT_ERROR(expect(active, unreachable).check(), ECONNREFUSED, "nobody listens");
}

TEST_F(Channel, JoinsAndLeavesAMulticastGroup) {
  const auto group = SocketAddress::resolve("239.1.2.3");
  const CmId member = active.create_id(PortSpace::udp);
  member.resolve_address(group, own_address());
  expect(active, address_resolved);
  member.create_qp();
  int token = 0;
  member.join_multicast(group, {.user_context = &token});
  EXPECT_EQ(expect(active, multicast_join).multicast_context, &token);

  const CmId sender = CmId::create(PortSpace::udp);
  sender.resolve_address(group, own_address(), patience);
  sender.create_qp();
  sender.join_multicast(group, {.send_only = true}, patience);
  EXPECT_EQ(sender.peer_event().datagram.qp_num, multicast_qp_num);
  expect_datagram(sender, sender.peer_event().datagram, member);

  member.leave_multicast(group);
  EXPECT_ERROR(member.leave_multicast(group), EADDRNOTAVAIL, "239.1.2.3");
}

TEST_F(Channel, MigrationTakesWaitingEventsAlong) {
  const CmId id = active.create_id();
  id.resolve_address(own_address(1));
  Wait(patience).until_readable({active.fd()}, "the event");
  id.migrate(passive);
  EXPECT_FALSE(is_readable(active.fd()));
  EXPECT_EQ(expect(passive, address_resolved).id, id);
  id.migrate({});
  id.resolve_route(patience);
  EXPECT_EQ(id.native()->route.num_paths, 1);
  EXPECT_FALSE(passive.poll());
}

TEST_F(Channel, IdsThatReuseAnAddressShareItUntilOneListens) {
  const Breaks on_purpose("loopback-listener");
  const auto reusing = [&] {
    CmId id = active.create_id();
    id.set_reuse_address(true);
    return id;
  };
  const CmId first = reusing();
  first.bind(own_address(7473));
  CmId second = reusing();
  second.bind(own_address(7473));
  EXPECT_ERROR(active.create_id().bind(own_address(7473)), EADDRINUSE);
  EXPECT_ERROR(second.listen(), EADDRINUSE);
  second.close();
  first.listen();
  EXPECT_ERROR(reusing().bind(own_address(7473)), EADDRINUSE);
}

TEST_F(Channel, AnIpv6OnlyListenerLeavesIpv4Free) {
  const CmId ipv6 = passive.create_id();
  ipv6.set_ipv6_only(true);
  ipv6.bind(SocketAddress::resolve("::"));
  ipv6.listen();
  const std::uint16_t port = ipv6.local_address().port();
  EXPECT_THROW(std::ignore = Connection::connect(own_host(), port, patience), Rejected);
  EXPECT_EQ(Listener::bind("0.0.0.0", port).port(), port);
}

TEST_F(Channel, IdsUseTheListedContexts) {
  listen();
  EXPECT_THAT(cm_contexts(), ::testing::Contains(listener.context()));
}

}  // namespace
}  // namespace verbsmith::test
