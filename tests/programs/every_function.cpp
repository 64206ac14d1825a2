// Calls each function of libibverbs and librdmacm that the preload library does not refuse outright.
// test_library.py checks from this program's imports that none is left out.

#include <arpa/inet.h>
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <rdma/rsocket.h>
#include <unistd.h>

#include <array>
#include <thread>

extern "C" {
const char* ibv_get_sysfs_path();
int ibv_read_sysfs_file(const char* folder, const char* file, char* text, size_t size);
int ibv_dontfork_range(void* address, size_t size);
int ibv_dofork_range(void* address, size_t size);
}

namespace {

constexpr int loopback_gid = 1;

bool works_or_is_refused(int result) { return result == 0 || result == EOPNOTSUPP || errno == EOPNOTSUPP; }

class Verbs : public testing::Test {
 protected:
  void SetUp() override {
    ibv_device** devices = ibv_get_device_list(nullptr);
    ASSERT_NE(context = ibv_open_device(devices[0]), nullptr);
    ibv_free_device_list(devices);
    ASSERT_NE(pd = ibv_alloc_pd(context), nullptr);
    ASSERT_NE(channel = ibv_create_comp_channel(context), nullptr);
    ASSERT_NE(cq = ibv_create_cq(context, 8, nullptr, channel, 0), nullptr);
    errno = 0;
  }

  void TearDown() override {
    EXPECT_EQ(ibv_destroy_cq(cq), 0);
    EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
    EXPECT_EQ(ibv_dealloc_pd(pd), 0);
    EXPECT_EQ(ibv_close_device(context), 0);
  }

  ibv_qp* create_datagram_qp(ibv_srq* srq = nullptr) {
    ibv_qp_init_attr options{
        .send_cq = cq, .recv_cq = cq, .srq = srq, .cap = {2, 2, 1, 1}, .qp_type = IBV_QPT_UD};
    ibv_qp* qp = ibv_create_qp(pd, &options);
    ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT, .qkey = 1, .port_num = 1};
    EXPECT_EQ(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_QKEY | IBV_QP_PORT | IBV_QP_PKEY_INDEX),
              0);
    attributes.qp_state = IBV_QPS_RTR;
    EXPECT_EQ(ibv_modify_qp(qp, &attributes, IBV_QP_STATE), 0);
    attributes.qp_state = IBV_QPS_RTS;
    EXPECT_EQ(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_SQ_PSN), 0);
    return qp;
  }

  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;
  ibv_comp_channel* channel = nullptr;
  ibv_cq* cq = nullptr;
  std::array<char, 128> memory{};
};

TEST_F(Verbs, Queries) {
  ibv_device_attr device{};
  EXPECT_EQ(ibv_query_device(context, &device), 0);
  EXPECT_EQ(ibv_get_device_guid(context->device), device.node_guid);
  EXPECT_STREQ(ibv_get_device_name(context->device), "soft0");
  EXPECT_EQ(ibv_get_device_index(context->device), -1);
  ibv_port_attr port{};
  EXPECT_EQ(ibv_query_port(context, 1, &port), 0);
  std::array<ibv_gid_entry, 64> gids{};
  EXPECT_GT(ibv_query_gid_table(context, gids.data(), gids.size(), 0), loopback_gid);
  EXPECT_EQ(ibv_query_gid_ex(context, 1, 0, gids.data(), 0), 0);
  __be16 pkey = 0;
  EXPECT_EQ(ibv_query_pkey(context, 1, 0, &pkey), 0);
  EXPECT_EQ(ibv_get_pkey_index(context, 1, pkey), 0);
  EXPECT_STREQ(ibv_get_sysfs_path(), "/sys");
  EXPECT_GT(ibv_read_sysfs_file(context->device->ibdev_path, "fw_ver", memory.data(), memory.size()), 0);
  EXPECT_STREQ(memory.data(), device.fw_ver);
  EXPECT_EQ(ibv_read_sysfs_file(context->device->ibdev_path, "node_guid", memory.data(), 4), -1);
}

TEST_F(Verbs, Memory) {
  EXPECT_EQ(ibv_fork_init(), 0);
  EXPECT_NE(ibv_is_fork_initialized(), IBV_FORK_DISABLED);
  EXPECT_EQ(ibv_dontfork_range(memory.data(), 1) + ibv_dofork_range(memory.data(), 1), 0);
  const auto iova = reinterpret_cast<uintptr_t>(memory.data()) % 0x10000;
  for (ibv_mr* mr : {(ibv_reg_mr)(pd, memory.data(), 8, 0), (ibv_reg_mr_iova)(pd, memory.data(), 8, iova, 0),
                     ibv_reg_mr_iova2(pd, memory.data(), 8, iova, 0)}) {
    ASSERT_NE(mr, nullptr);
    EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_LOCAL_WRITE), 0);
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
  }
  EXPECT_EQ(ibv_reg_dmabuf_mr(pd, 0, 8, 0, -1, 0), nullptr);
}

TEST_F(Verbs, Imports) {
  ibv_mr* mr = ibv_reg_mr(pd, memory.data(), 8, 0);
  ibv_alloc_dm_attr size{.length = 64};
  ibv_dm* dm = ibv_alloc_dm(context, &size);
  ibv_context* other = ibv_import_device(dup(context->cmd_fd));
  ASSERT_TRUE(mr && dm && other);
  ibv_pd* other_pd = ibv_import_pd(other, pd->handle);
  ASSERT_NE(other_pd, nullptr);
  ibv_mr* other_mr = ibv_import_mr(other_pd, mr->handle);
  ibv_dm* other_dm = ibv_import_dm(other, dm->handle);
  ASSERT_TRUE(other_mr && other_dm);
  EXPECT_EQ(other_mr->rkey, mr->rkey);
  ibv_unimport_dm(other_dm);
  ibv_unimport_mr(other_mr);
  ibv_unimport_pd(other_pd);
  EXPECT_EQ(ibv_close_device(other) + ibv_free_dm(dm) + ibv_dereg_mr(mr), 0);
}

TEST_F(Verbs, QueuePair) {
  ibv_qp* qp = create_datagram_qp();
  ibv_qp_attr attributes{};
  ibv_qp_init_attr options{};
  EXPECT_EQ(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &options), 0);
  EXPECT_EQ(attributes.qp_state, IBV_QPS_RTS);
  EXPECT_EQ(ibv_qp_to_qp_ex(qp), nullptr);
  EXPECT_GE(ibv_query_qp_data_in_order(qp, IBV_WR_SEND, 0), 0);
  ibv_ece ece{};
  EXPECT_TRUE(works_or_is_refused(ibv_query_ece(qp, &ece)));
  EXPECT_TRUE(works_or_is_refused(ibv_set_ece(qp, &ece)));
  const ibv_gid group{.raw = {0xff, 0x0e, 1}};
  EXPECT_EQ(ibv_attach_mcast(qp, &group, 0xc001), 0);
  EXPECT_EQ(ibv_detach_mcast(qp, &group, 0xc001), 0);
  EXPECT_EQ(ibv_resize_cq(cq, 64), 0);
  EXPECT_EQ(ibv_destroy_qp(qp), 0);
}

TEST_F(Verbs, DatagramWithEventsAndTheWayBack) {
  ibv_srq_init_attr srq_options{.attr = {.max_wr = 4, .max_sge = 1}};
  ibv_srq* srq = ibv_create_srq(pd, &srq_options);
  ibv_mr* mr = ibv_reg_mr(pd, memory.data(), memory.size(), IBV_ACCESS_LOCAL_WRITE);
  ibv_ah_attr route{.grh = {.sgid_index = loopback_gid, .hop_limit = 1}, .is_global = 1, .port_num = 1};
  ASSERT_EQ(ibv_query_gid(context, 1, loopback_gid, &route.grh.dgid), 0);
  ibv_ah* there = ibv_create_ah(pd, &route);
  ASSERT_TRUE(srq && mr && there);
  std::array<uint8_t, 6> mac{};
  uint16_t vlan = 0;
  EXPECT_TRUE(works_or_is_refused(ibv_resolve_eth_l2_from_gid(context, &route, mac.data(), &vlan)));

  ibv_qp* qp = create_datagram_qp(srq);
  ibv_sge buffer{reinterpret_cast<uintptr_t>(memory.data()), 128, mr->lkey};
  ibv_recv_wr receive{.sg_list = &buffer, .num_sge = 1};
  ibv_recv_wr* bad_receive = nullptr;
  ASSERT_EQ(ibv_post_srq_recv(srq, &receive, &bad_receive), 0);
  ibv_srq_attr limit{.srq_limit = 1};
  ASSERT_EQ(
      ibv_modify_srq(srq, &limit, IBV_SRQ_LIMIT) + ibv_query_srq(srq, &limit) + ibv_req_notify_cq(cq, 0), 0);
  ibv_send_wr send{.opcode = IBV_WR_SEND, .wr = {.ud = {there, qp->qp_num, 1}}};
  ibv_send_wr* bad_send = nullptr;
  ASSERT_EQ(ibv_post_send(qp, &send, &bad_send), 0);

  ibv_cq* ready = nullptr;
  void* user_context = nullptr;
  ASSERT_EQ(ibv_get_cq_event(channel, &ready, &user_context), 0);
  ibv_ack_cq_events(ready, 1);
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(context, &event), 0);
  EXPECT_EQ(event.event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
  ibv_ack_async_event(&event);

  ibv_wc completion{};
  ASSERT_EQ(ibv_poll_cq(cq, 1, &completion), 1);
  auto* header = reinterpret_cast<ibv_grh*>(memory.data());
  ASSERT_EQ(ibv_init_ah_from_wc(context, 1, &completion, header, &route), 0);
  EXPECT_EQ(route.grh.sgid_index, loopback_gid);
  ibv_ah* back = ibv_create_ah_from_wc(pd, &completion, header, 1);
  ASSERT_NE(back, nullptr);
  EXPECT_EQ(ibv_destroy_ah(back) + ibv_destroy_ah(there) + ibv_destroy_qp(qp), 0);
  EXPECT_EQ(ibv_destroy_srq(srq) + ibv_dereg_mr(mr), 0);
}

template <typename Call>
void expect_cancellable(Call call) {
  pthread_t thread{};
  const auto start = [](void* argument) -> void* {
    (*static_cast<Call*>(argument))();
    return nullptr;
  };
  ASSERT_EQ(pthread_create(&thread, nullptr, start, &call), 0);
  pthread_cancel(thread);
  void* result = nullptr;
  pthread_join(thread, &result);
  EXPECT_EQ(result, PTHREAD_CANCELED);
}

TEST_F(Verbs, BlockedThreadsCanBeCancelled) {
  expect_cancellable([&] {
    ibv_cq* ready = nullptr;
    void* user_context = nullptr;
    ibv_get_cq_event(channel, &ready, &user_context);
  });
  expect_cancellable([&] {
    ibv_async_event event{};
    ibv_get_async_event(context, &event);
  });
  rdma_event_channel* events = rdma_create_event_channel();
  expect_cancellable([&] {
    rdma_cm_event* event = nullptr;
    rdma_get_cm_event(events, &event);
  });
  rdma_destroy_event_channel(events);
}

sockaddr* as_address(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

rdma_cm_id* expect_event(rdma_event_channel* channel, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  EXPECT_EQ(rdma_get_cm_event(channel, &event), 0);
  EXPECT_EQ(event->event, type);
  rdma_cm_id* id = event->id;
  EXPECT_EQ(rdma_ack_cm_event(event), 0);
  return id;
}

class Cm : public testing::Test {
 protected:
  void TearDown() override {
    for (rdma_cm_id* id : ids) EXPECT_EQ(rdma_destroy_id(id), 0);
    rdma_destroy_event_channel(channel);
  }

  rdma_cm_id* bound_id(rdma_port_space space) {
    rdma_cm_id* id = nullptr;
    EXPECT_EQ(rdma_create_id(nullptr, &id, nullptr, space) + rdma_migrate_id(id, channel), 0);
    EXPECT_EQ(rdma_bind_addr(id, as_address(loopback)), 0);
    return ids.emplace_back(id);
  }

  /// Connects a new id with no QP to a new listener, and gives it and the listener's side.
  std::pair<rdma_cm_id*, rdma_cm_id*> request() {
    rdma_cm_id* listener = bound_id(RDMA_PS_TCP);
    rdma_cm_id* client = bound_id(RDMA_PS_TCP);
    EXPECT_EQ(rdma_listen(listener, 1), 0);
    EXPECT_EQ(rdma_resolve_addr(client, nullptr, rdma_get_local_addr(listener), 1000), 0);
    expect_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(client, 1000), 0);
    expect_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    EXPECT_EQ(rdma_get_dst_port(client), rdma_get_src_port(listener));
    EXPECT_EQ(rdma_connect(client, &parameters), 0);
    return {client, *ids.insert(ids.begin(), expect_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST))};
  }

  rdma_event_channel* channel = rdma_create_event_channel();
  sockaddr_in loopback{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  rdma_conn_param parameters{.qp_num = 77};
  std::vector<rdma_cm_id*> ids;
};

TEST_F(Cm, ConnectionOfExternalQps) {
  const auto [client, server] = request();
  ibv_ece ece{};
  EXPECT_TRUE(works_or_is_refused(rdma_get_remote_ece(server, &ece)));
  ece.vendor_id = 1;
  EXPECT_TRUE(works_or_is_refused(rdma_set_local_ece(server, &ece)));
  ibv_qp_attr attributes{.qp_state = IBV_QPS_RTR};
  int mask = 0;
  EXPECT_EQ(rdma_init_qp_attr(server, &attributes, &mask), 0);
  EXPECT_EQ(attributes.dest_qp_num, parameters.qp_num);
  ASSERT_EQ(rdma_accept(server, &parameters), 0);
  expect_event(channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
  ASSERT_EQ(rdma_establish(client), 0);
  expect_event(channel, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_TRUE(rdma_notify(server, IBV_EVENT_COMM_EST) == 0 || errno == EISCONN);
  EXPECT_EQ(rdma_disconnect(client), 0);
  expect_event(channel, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(Cm, Rejections) {
  for (auto* reject : {rdma_reject, rdma_reject_ece}) {
    ASSERT_EQ(reject(request().second, nullptr, 0), 0);
    expect_event(channel, RDMA_CM_EVENT_REJECTED);
  }
}

TEST_F(Cm, QueuesAndMulticast) {
  int count = 0;
  rdma_free_devices(rdma_get_devices(&count));
  EXPECT_EQ(count, 1);
  rdma_cm_id* id = bound_id(RDMA_PS_UDP);
  uint8_t service = 8;
  EXPECT_EQ(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, sizeof service), 0);

  ibv_srq_init_attr srq{.attr = {.max_wr = 4, .max_sge = 1}};
  ASSERT_EQ(rdma_create_srq(id, nullptr, &srq), 0);
  rdma_destroy_srq(id);
  ibv_srq_init_attr_ex extended_srq{.attr = srq.attr};
  ASSERT_EQ(rdma_create_srq_ex(id, &extended_srq), 0);
  rdma_destroy_srq(id);
  ibv_qp_init_attr qp{.cap = {2, 2, 1, 1}, .qp_type = IBV_QPT_UD};
  ASSERT_EQ(rdma_create_qp(id, nullptr, &qp), 0);
  rdma_destroy_qp(id);
  ibv_qp_init_attr_ex extended_qp{.cap = qp.cap, .qp_type = IBV_QPT_UD};
  ASSERT_EQ(rdma_create_qp_ex(id, &extended_qp), 0);

  sockaddr_in group{AF_INET, 0, {inet_addr("239.1.2.3")}};
  rdma_cm_join_mc_attr_ex join{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                               RDMA_MC_JOIN_FLAG_FULLMEMBER, as_address(group)};
  for (const bool extended : {false, true}) {
    ASSERT_EQ(
        extended ? rdma_join_multicast_ex(id, &join, nullptr) : rdma_join_multicast(id, join.addr, nullptr),
        0);
    expect_event(channel, RDMA_CM_EVENT_MULTICAST_JOIN);
    EXPECT_EQ(rdma_leave_multicast(id, join.addr), 0);
  }
  rdma_destroy_qp(id);
}

rdma_cm_id* create_endpoint(int flags) {
  const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* address = nullptr;
  EXPECT_EQ(rdma_getaddrinfo("127.0.0.1", "7471", &hints, &address), 0);
  ibv_qp_init_attr qp{.cap = {2, 2, 1, 1}};
  rdma_cm_id* id = nullptr;
  EXPECT_EQ(rdma_create_ep(&id, address, nullptr, &qp), 0);
  rdma_freeaddrinfo(address);
  return id;
}

TEST(Endpoints, ConnectSynchronously) {
  rdma_cm_id* listener = create_endpoint(RAI_PASSIVE);
  rdma_cm_id* client = create_endpoint(0);
  rdma_cm_id* server = nullptr;
  ASSERT_EQ(rdma_listen(listener, 1), 0);
  std::thread connecting([&] { EXPECT_EQ(rdma_connect(client, nullptr), 0); });
  EXPECT_EQ(rdma_get_request(listener, &server), 0);
  EXPECT_EQ(rdma_accept(server, nullptr), 0);
  connecting.join();
  for (rdma_cm_id* id : {server, client, listener}) rdma_destroy_ep(id);
}

TEST(Names, ResolveOnAnId) {
  rdma_cm_id* id = nullptr;
  ASSERT_EQ(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP), 0);
  // The headers and the library that this is built with may be older than these two.
  const auto resolve = reinterpret_cast<int (*)(rdma_cm_id*, const char*, const char*, const rdma_addrinfo*)>(
      dlvsym(RTLD_DEFAULT, "rdma_resolve_addrinfo", "RDMACM_1.4"));
  const auto query = reinterpret_cast<int (*)(rdma_cm_id*, rdma_addrinfo**)>(
      dlvsym(RTLD_DEFAULT, "rdma_query_addrinfo", "RDMACM_1.4"));
  ASSERT_EQ(resolve(id, "127.0.0.1", "7471", nullptr), 0);
  EXPECT_STREQ(rdma_event_str(id->event->event), "RDMA_CM_EVENT_ADDRINFO_RESOLVED");
  rdma_addrinfo* address = nullptr;
  ASSERT_EQ(query(id, &address), 0);
  EXPECT_EQ(ntohs(reinterpret_cast<sockaddr_in*>(address->ai_dst_addr)->sin_port), 7471);
  rdma_freeaddrinfo(address);
  EXPECT_EQ(rdma_destroy_id(id), 0);
}

TEST(Rsockets, PollAndSelectServeOrdinaryDescriptors) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  pollfd reader{ends[0], POLLIN};
  EXPECT_EQ(rpoll(&reader, 1, 0), 0);
  ASSERT_EQ(write(ends[1], "x", 1), 1);
  EXPECT_EQ(rpoll(&reader, 1, -1), 1);
  fd_set readable{};
  FD_SET(ends[0], &readable);
  EXPECT_EQ(rselect(ends[0] + 1, &readable, nullptr, nullptr, nullptr), 1);
  for (const int end : ends) close(end);
}

}  // namespace
