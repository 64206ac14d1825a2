// librdmacm's own interface, which unmodified programs use and the C++ library only partly does. The same
// tests run on the real library, so that they hold the soft device to its behaviour.
#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>

#include <filesystem>

#include "cm/peers.hpp"
#include "driver/driver.hpp"
#include "support/strict.hpp"

namespace verbsmith::test {
namespace {

const driver::Cm& cm() { return driver::get().cm; }

using Info = std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo*)>;
using Endpoint = std::unique_ptr<rdma_cm_id, void (*)(rdma_cm_id*)>;
using Events = std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)>;

Info look_up(std::uint16_t port, rdma_addrinfo hints) {
  hints.ai_flags |= RAI_NUMERICHOST;
  rdma_addrinfo* info = nullptr;
  EXPECT_EQ(cm().getaddrinfo(own_host().c_str(), std::to_string(port).c_str(), &hints, &info), 0);
  return {info, cm().freeaddrinfo};
}

Endpoint make_endpoint(std::uint16_t port, const rdma_addrinfo& hints) {
  ibv_qp_init_attr attributes{.cap = {1, 1, 1, 1}, .sq_sig_all = 1};
  if (hints.ai_qp_type == IBV_QPT_XRC_SEND) attributes.cap = {1, 0, 1, 0};
  rdma_cm_id* id = nullptr;
  EXPECT_EQ(cm().create_ep(&id, look_up(port, hints).get(), nullptr, &attributes), 0) << errno;
  return {id, cm().destroy_ep};
}

Endpoint make_listener(rdma_addrinfo hints = {.ai_port_space = RDMA_PS_TCP}) {
  hints.ai_flags = RAI_PASSIVE;
  Endpoint listener = make_endpoint(0, hints);
  const Breaks on_purpose("loopback-listener");
  EXPECT_EQ(cm().listen(listener.get(), 0), 0);
  return listener;
}

Endpoint make_client(const Endpoint& listener, const rdma_addrinfo& hints = {.ai_port_space = RDMA_PS_TCP}) {
  return make_endpoint(ntohs(cm().get_src_port(listener.get())), hints);
}

Endpoint take_request(const Endpoint& listener) {
  rdma_cm_id* id = nullptr;
  EXPECT_EQ(cm().get_request(listener.get(), &id), 0) << errno;
  return {id, cm().destroy_ep};
}

Endpoint make_id(rdma_event_channel* channel) {
  rdma_cm_id* id = nullptr;
  EXPECT_EQ(cm().create_id(channel, &id, nullptr, RDMA_PS_TCP), 0);
  return {id, cm().destroy_ep};
}

Events make_channel() { return {cm().create_event_channel(), cm().destroy_event_channel}; }

void start_resolving(const Endpoint& id) {
  EXPECT_EQ(cm().resolve_addr(id.get(), nullptr, own_address(1).native(), 2000), 0);
}

/// The errno of a call that has just returned `result`.
int failure(int result) { return result == -1 ? errno : 0; }

TEST(CInterface, AddressInfoFollowsItsHints) {
  const Info active = look_up(7, {.ai_port_space = RDMA_PS_UDP});
  EXPECT_EQ(active->ai_qp_type, IBV_QPT_UD);
  EXPECT_EQ(active->ai_family, AF_INET);
  EXPECT_EQ(SocketAddress(active->ai_dst_addr), own_address(7));
  const Info passive = look_up(7, {.ai_flags = RAI_PASSIVE});
  EXPECT_EQ(passive->ai_port_space, RDMA_PS_TCP);
  EXPECT_EQ(passive->ai_qp_type, IBV_QPT_RC);
  EXPECT_EQ(passive->ai_dst_len, 0U);
  EXPECT_EQ(SocketAddress(passive->ai_src_addr), own_address(7));

  const rdma_addrinfo numeric{.ai_flags = RAI_NUMERICHOST};
  rdma_addrinfo* none = nullptr;
  EXPECT_NE(cm().getaddrinfo("no-such-host", "7", &numeric, &none), 0);
}

TEST(CInterface, SynchronousEndpointsConnectAndKeepTheirEvents) {
  Endpoint listener = make_listener();
  const Endpoint client = make_client(listener);
  ASSERT_TRUE(client->qp && client->pd && client->send_cq_channel && client->recv_cq_channel);
  EXPECT_EQ(client->send_cq->cq_context, client.get());
  auto connecting = in_thread([&] {
    rdma_conn_param terms{
        .private_data = "hi", .private_data_len = 3, .retry_count = 7, .rnr_retry_count = 7};
    EXPECT_EQ(cm().connect(client.get(), &terms), 0);
  });
  const Endpoint server = take_request(listener);
  EXPECT_EQ(server->event->event, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_STREQ(static_cast<const char*>(server->event->param.conn.private_data), "hi");
  EXPECT_NE(server->channel, listener->channel);
  ASSERT_EQ(cm().accept(server.get(), nullptr), 0);
  connecting.join();
  listener.reset();
  EXPECT_EQ(client->event->event, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(server->qp->state, IBV_QPS_RTS);
  EXPECT_EQ(cm().get_dst_port(server.get()), cm().get_src_port(client.get()));

  const auto disconnecting = in_thread([&] { EXPECT_EQ(cm().disconnect(client.get()), 0); });
  EXPECT_EQ(cm().disconnect(server.get()), 0);
  EXPECT_EQ(server->event->event, RDMA_CM_EVENT_DISCONNECTED);
}

TEST(CInterface, ASynchronousConnectReportsItsRejection) {
  const Endpoint listener = make_listener();
  const Endpoint client = make_client(listener);
  const std::string too_much(57, 'x');
  rdma_conn_param terms{.private_data = too_much.data(), .private_data_len = 57};
  EXPECT_EQ(failure(cm().connect(make_client(listener).get(), &terms)), EINVAL);

  const auto rejecting =
      in_thread([&] { EXPECT_EQ(cm().reject_ece(take_request(listener).get(), "no", 3), 0); });
  EXPECT_EQ(failure(cm().connect(client.get(), nullptr)), ECONNREFUSED);
  EXPECT_EQ(client->event->status, 35);
  EXPECT_STREQ(static_cast<const char*>(client->event->param.conn.private_data), "no");
}

TEST(CInterface, AnIdsSrqServesItsQp) {
  const Endpoint id = make_id(nullptr);
  ASSERT_EQ(cm().bind_addr(id.get(), own_address().native()), 0);
  ibv_srq_init_attr srq{.attr = {4, 1}};
  ASSERT_EQ(cm().create_srq(id.get(), nullptr, &srq), 0) << errno;
  ibv_qp_init_attr qp{.cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_RC};
  ASSERT_EQ(cm().create_qp(id.get(), nullptr, &qp), 0) << errno;
  EXPECT_EQ(id->qp->srq, id->srq);
  EXPECT_EQ(id->qp->state, IBV_QPS_INIT);
  EXPECT_EQ(failure(cm().create_qp(id.get(), nullptr, &qp)), EINVAL);
}

TEST(CInterface, XrcEndpointsCarryAMessage) {
  REQUIRE_FEATURE(has(Context::open().features(), DeviceFeatures::xrc));
  const Endpoint listener = make_listener({.ai_qp_type = IBV_QPT_XRC_RECV, .ai_port_space = RDMA_PS_IB});
  const Endpoint client =
      make_client(listener, {.ai_qp_type = IBV_QPT_XRC_SEND, .ai_port_space = RDMA_PS_IB});
  auto connecting = in_thread([&] { EXPECT_EQ(cm().connect(client.get(), nullptr), 0); });
  const Endpoint server = take_request(listener);
  ibv_srq_init_attr srq{.attr = {4, 1}};
  EXPECT_EQ(cm().create_srq(server.get(), nullptr, &srq), 0) << errno;
  ASSERT_EQ(cm().accept(server.get(), nullptr), 0);
  connecting.join();

  ASSERT_EQ(rdma_post_recvv(server.get(), nullptr, nullptr, 0), 0);
  ibv_send_wr request{.opcode = IBV_WR_SEND};
  ASSERT_EQ(ibv_get_srq_num(server->srq, &request.qp_type.xrc.remote_srqn), 0);
  ibv_send_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_send(client->qp, &request, &refused), 0);
  ibv_wc received{};
  const Wait limit = Wait(patience).started();
  while (ibv_poll_cq(server->recv_cq, 1, &received) == 0) ASSERT_FALSE(limit.expired());
  EXPECT_EQ(received.status, IBV_WC_SUCCESS);
}

TEST(CInterface, ANonBlockingChannelWorksWithEdgeTriggeredEpoll) {
  const Events channel = make_channel();
  ::fcntl(channel->fd, F_SETFL, O_NONBLOCK);
  rdma_cm_event* event = nullptr;
  EXPECT_EQ(failure(cm().get_cm_event(channel.get(), &event)), EAGAIN);

  const int epoll = ::epoll_create1(0);
  epoll_event interest{.events = EPOLLIN | EPOLLET};
  ::epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &interest);
  const std::array ids{make_id(channel.get()), make_id(channel.get())};
  for (const Endpoint& id : ids) {
    start_resolving(id);
    EXPECT_EQ(::epoll_wait(epoll, &interest, 1, 60'000), 1);
  }
  ::close(epoll);
  for (const Endpoint& id : ids) {
    ASSERT_EQ(cm().get_cm_event(channel.get(), &event), 0);
    EXPECT_EQ(event->id, id.get());
    cm().ack_cm_event(event);
  }
  EXPECT_EQ(failure(cm().get_cm_event(channel.get(), &event)), EAGAIN);
}

TEST(CInterface, DestroyingAnIdWaitsForItsAcknowledgements) {
  const Events channel = make_channel();
  Endpoint id = make_id(channel.get());
  start_resolving(id);
  rdma_cm_event* event = nullptr;
  ASSERT_EQ(cm().get_cm_event(channel.get(), &event), 0);
  const Cancellation destroyed;
  auto destroying = in_thread([&] {
    id.reset();
    destroyed.cancel();
  });
  EXPECT_ERROR(Wait(20ms).until_readable({destroyed.fd()}, "the end"), ETIMEDOUT);
  cm().ack_cm_event(event);
}

TEST(CInterface, ABlockedThreadCanBeCancelled) {
  const Events channel = make_channel();
  pthread_t thread{};
  const auto take = [](void* events) -> void* {
    rdma_cm_event* event = nullptr;
    cm().get_cm_event(static_cast<rdma_event_channel*>(events), &event);
    return nullptr;
  };
  ASSERT_EQ(::pthread_create(&thread, nullptr, take, channel.get()), 0);
  ::pthread_cancel(thread);
  void* result = nullptr;
  ::pthread_join(thread, &result);
  EXPECT_EQ(result, PTHREAD_CANCELED);
  start_resolving(make_id(channel.get()));
}

TEST(CInterface, OptionsAreChecked) {
  const Endpoint id = make_id(nullptr);
  int value = 1;
  EXPECT_EQ(failure(cm().set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, sizeof value)),
            EINVAL);
  EXPECT_EQ(failure(cm().set_option(id.get(), RDMA_OPTION_ID, 99, &value, sizeof value)), ENOSYS);
  EXPECT_EQ(cm().set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, 1), 0);
}

TEST(CInterface, TheLibraryAdoptsAnId) {
  const auto listener = Listener::bind(own_host(), 0);
  const Events channel = make_channel();
  const CmId id = CmId::adopt(make_id(channel.get()).release());
  id.resolve_address(listener.address(), {}, patience);
  EXPECT_EQ(id.peer_address(), listener.address());
}

TEST(CInterface, ConnectionsLeaveNoDescriptorBehind) {
  const auto open_descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto listener = Listener::bind(own_host(), 0);
  connect_to(listener);
  const auto before = open_descriptors();
  for (int round = 0; round < 10; ++round) connect_to(listener);
  EXPECT_EQ(open_descriptors(), before);
}

TEST(CInterface, AChildCanUseAnInheritedChannelButNotItsIds) {
  if (!on_soft_engine()) GTEST_SKIP() << "the kernel's channel would be shared with the parent";
  const Events channel = make_channel();
  const Endpoint inherited = make_id(channel.get());
  start_resolving(inherited);
  const auto expect_event_of = [&](const Endpoint& id) {
    rdma_cm_event* event = nullptr;
    Wait(patience).until_readable({channel->fd}, "the event");
    ASSERT_EQ(cm().get_cm_event(channel.get(), &event), 0);
    EXPECT_EQ(event->id, id.get());
    cm().ack_cm_event(event);
  };
  const Peer child(Placement::processes, [&](const Line& line) {
    EXPECT_EQ(failure(cm().resolve_route(inherited.get(), 2000)), EINVAL);
    const Endpoint own = make_id(channel.get());
    start_resolving(own);
    expect_event_of(own);
    line.meet();
  });
  child.line().meet();
  expect_event_of(inherited);
}

}  // namespace
}  // namespace verbsmith::test
