// What the examples of docs/strict.md take for granted. test_wrong_and_right.py makes a case of each.
#pragma once

#include "rig.h"

#include <malloc.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>

static struct ibv_pd* pd;
static struct ibv_qp* qp;
static struct ibv_qp_ex* qp_ex;
static struct ibv_cq_ex* cq_ex;
static struct ibv_mr* mr;
static struct ibv_ah* ah;
static struct ibv_ah_attr address;
static struct ibv_send_wr* bad;
static struct rdma_cm_id* id;
static struct Rig datagrams;
static char* buffer;
static int file;

static void connect_with(uint8_t reads_in_flight, uint8_t responder_resources) {
  rig.reads_in_flight = reads_in_flight;
  rig.responder_resources = responder_resources;
  rig.cq = NULL;
  rig.there = enrol(map(page, MAP_PRIVATE), page);
  rig.b = make_qp(IBV_QPT_RC);
  rig.cq = cq_ex != NULL ? ibv_cq_ex_to_cq(cq_ex) : datagrams.cq;
  qp = rig.a = make_qp(IBV_QPT_RC);
  qp_ex = ibv_qp_to_qp_ex(qp);
  connect_qp(rig.a, rig.b->qp_num);
  connect_qp(rig.b, rig.a->qp_num);
  post_receive(part(rig.there, 0, page));
}

static void set_up(void) {
  give_up_capabilities();
  connect_pair(IBV_QPT_UD);
  datagrams = rig;
  ah = rig.ah;
  rig.ah = NULL;
  pd = rig.pd;
  buffer = memalign(page, page);
  mr = enrol(buffer, page);
  address = own_address();
  address.grh.sgid_index = 1;
  file = open(".", O_TMPFILE | O_RDWR, 0600);
  MUST(ftruncate(file, page) == 0 && rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) == 0);
  connect_with(1, 1);
}

#define post(opcode, start, length, flags) \
  (post)(opcode, (struct ibv_sge){(uintptr_t)(start), length, mr->lkey}, 0, IBV_SEND_SIGNALED | (flags))
#define poll_one() finish(1)

static void post_recv(const char* start, uint32_t length) {
  struct ibv_recv_wr receive = {.sg_list = &(struct ibv_sge){(uintptr_t)start, length, mr->lkey},
                                .num_sge = 1},
                     *refused;
  MUST(ibv_post_recv(qp, &receive, &refused) == 0);
}

static void post_datagram(struct ibv_ah* handle) {
  submit(datagrams.a,
         (struct ibv_send_wr){
             .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED, .wr.ud = {handle, datagrams.b->qp_num}});
}

static void start_poll_of_cq_with(uint64_t fields) {
  MUST(cq_ex =
           ibv_create_cq_ex(rig.context, &(struct ibv_cq_init_attr_ex){.cqe = depth, .wc_flags = fields}));
  connect_with(1, 1);
  post(IBV_WR_SEND, buffer, 8, 0);
  while (ibv_start_poll(cq_ex, &(struct ibv_poll_cq_attr){0}) != 0) continue;
}

static void move_ud_qp_to_init(uint32_t qkey) {
  struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT, .qkey = qkey, .port_num = 1};
  MUST(ibv_modify_qp(make_qp(IBV_QPT_UD), &to,
                     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) == 0);
}

static struct sockaddr* address_of(const char* host, uint16_t port) {
  struct addrinfo* found;
  MUST(getaddrinfo(host, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found) == 0);
  ((struct sockaddr_in6*)found->ai_addr)->sin6_port = htons(port);
  return found->ai_addr;
}
