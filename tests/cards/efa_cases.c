// What test_efa.py runs on the EFA card: `efa_cases CASE`. It knows nothing of Verbsmith, and is built for
// one installation of rdma-core. NEWEST adds the cases that libefa 44 has no calls for.
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/efadv.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(condition)                                                       \
  do {                                                                         \
    if (!(condition)) {                                                        \
      fprintf(stderr, "line %d, errno %d: %s\n", __LINE__, errno, #condition); \
      exit(1);                                                                 \
    }                                                                          \
  } while (0)

enum { DEPTH = 64, QKEY = 0x1234, MEMORY = 1 << 20, MTU = 8928, ROUTE_HEADER = 40, PATIENCE_S = 20 };

// The card's statuses, which libefa gives as `vendor_err`.
enum { OK, FLUSHED, INTERNAL, BAD_OPERATION, BAD_AH, BAD_LKEY, BAD_LENGTH, BAD_RKEY };
enum { BAD_QP = 9, NOT_READY, REMOTE_BAD_LENGTH };

struct end {
  struct ibv_pd* pd;
  struct ibv_comp_channel* channel;
  struct ibv_cq_ex* cq;
  struct ibv_qp* qp;
  struct ibv_mr* mr;
  struct ibv_ah* ah;
  uint8_t* memory;
};

static struct ibv_context* context;
static union ibv_gid gid;

static void move(struct end* end, enum ibv_qp_state state, int mask, uint8_t rnr_retry) {
  struct ibv_qp_attr attributes = {.qp_state = state, .qkey = QKEY, .port_num = 1, .rnr_retry = rnr_retry};
  CHECK(ibv_modify_qp(end->qp, &attributes, IBV_QP_STATE | mask) == 0);
}

static void start(struct end* end, uint8_t rnr_retry) {
  move(end, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0);
  move(end, IBV_QPS_RTR, 0, 0);
  move(end, IBV_QPS_RTS, IBV_QP_SQ_PSN | (rnr_retry != 0 ? IBV_QP_RNR_RETRY : 0), rnr_retry);
}

static struct ibv_ah* make_ah(struct ibv_pd* pd) {
  struct ibv_ah* ah =
      ibv_create_ah(pd, &(struct ibv_ah_attr){.grh.dgid = gid, .is_global = 1, .port_num = 1});
  CHECK(ah != NULL);
  return ah;
}

static struct end make_end(enum ibv_qp_type type, uint32_t flags) {
  struct end end = {
      .pd = ibv_alloc_pd(context), .channel = ibv_create_comp_channel(context), .memory = calloc(1, MEMORY)};
  CHECK(end.pd != NULL && end.channel != NULL && end.memory != NULL);
  end.cq = efadv_create_cq(context,
                           &(struct ibv_cq_init_attr_ex){
                               .cqe = 2 * DEPTH, .channel = end.channel, .wc_flags = IBV_WC_STANDARD_FLAGS},
                           &(struct efadv_cq_init_attr){.wc_flags = EFADV_WC_EX_WITH_SGID},
                           sizeof(struct efadv_cq_init_attr));
  end.mr = ibv_reg_mr(end.pd, end.memory, MEMORY,
                      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
  CHECK(end.cq != NULL && end.mr != NULL);
  struct ibv_qp_init_attr_ex wanted = {.send_cq = ibv_cq_ex_to_cq(end.cq),
                                       .recv_cq = ibv_cq_ex_to_cq(end.cq),
                                       .cap = {DEPTH, DEPTH, 2, 2, 32},
                                       .qp_type = type,
                                       .sq_sig_all = 1,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .pd = end.pd,
                                       .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM};
  struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
  if (type == IBV_QPT_DRIVER) wanted.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ;
#ifdef NEWEST
  if (type == IBV_QPT_DRIVER)
    wanted.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
  srd.flags = flags;
#else
  CHECK(flags == 0);
#endif
  end.qp = type == IBV_QPT_UD ? ibv_create_qp_ex(context, &wanted)
                              : efadv_create_qp_ex(context, &wanted, &srd, sizeof srd);
  CHECK(end.qp != NULL);
  start(&end, 0);
  return end;
}

static struct end make_sender(enum ibv_qp_type type, uint32_t flags) {
  struct end end = make_end(type, flags);
  end.ah = make_ah(end.pd);
  for (uint32_t index = 0; index < MEMORY; ++index) end.memory[index] = (uint8_t)(index * 2654435761U >> 24);
  return end;
}

static struct ibv_sge piece(const struct end* end, uint32_t offset, uint32_t length) {
  return (struct ibv_sge){(uintptr_t)end->memory + offset, length, end->mr->lkey};
}

static void receive(struct end* end, uint64_t id, uint32_t offset, uint32_t length) {
  struct ibv_sge halves[] = {piece(end, offset, length / 2),
                             piece(end, offset + length / 2, length - length / 2)};
  struct ibv_recv_wr request = {.wr_id = id, .sg_list = halves, .num_sge = 2}, *bad;
  CHECK(ibv_post_recv(end->qp, &request, &bad) == 0);
}

static struct ibv_qp_ex* begin(struct end* end, uint64_t id) {
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(end->qp);
  ibv_wr_start(qp);
  qp->wr_id = id;
  return qp;
}

static void finish(struct end* end, uint32_t number, uint32_t qkey, struct ibv_sge data) {
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(end->qp);
  ibv_wr_set_ud_addr(qp, end->ah, number, qkey);
  ibv_wr_set_sge_list(qp, 1, &data);
  CHECK(ibv_wr_complete(qp) == 0);
}

static void send_to(struct end* from, const struct end* to, uint64_t id, struct ibv_sge data) {
  ibv_wr_send_imm(begin(from, id), htonl(id));
  finish(from, to->qp->qp_num, QKEY, data);
}

static struct ibv_wc next(struct end* end) {
  struct ibv_wc completion;
  const time_t deadline = time(NULL) + PATIENCE_S;
  for (int count; (count = ibv_poll_cq(ibv_cq_ex_to_cq(end->cq), 1, &completion)) != 1;)
    CHECK(count == 0 && time(NULL) < deadline);
  return completion;
}

static struct ibv_wc expect_at(int line, struct end* end, uint64_t id, uint32_t status) {
  const struct ibv_wc completion = next(end);
  if (completion.wr_id == id && completion.vendor_err == status && completion.qp_num == end->qp->qp_num)
    return completion;
  fprintf(stderr, "line %d: request %lu completed with %u\n", line, completion.wr_id, completion.vendor_err);
  exit(1);
}
#define expect(...) expect_at(__LINE__, __VA_ARGS__)

static void check_works(struct end* from, struct end* to) {
  receive(to, 90, 0, 100);
  send_to(from, to, 91, piece(from, 0, 8));
  expect(from, 91, OK);
  expect(to, 90, OK);
}

static void messages_on(enum ibv_qp_type type) {
  const uint32_t skipped = type == IBV_QPT_UD ? ROUTE_HEADER : 0;
  struct end a = make_sender(type, 0), b = make_end(type, 0);

  // The longest message, gathered, from a sender to which the receiver has no handle.
  receive(&b, 1, 0, skipped + MTU);
  struct ibv_qp_ex* qp = begin(&a, 2);
  ibv_wr_send_imm(qp, htonl(0x01020304));
  ibv_wr_set_ud_addr(qp, a.ah, b.qp->qp_num, QKEY);
  ibv_wr_set_sge_list(qp, 2, (struct ibv_sge[]){piece(&a, 0, 100), piece(&a, 100, MTU - 100)});
  CHECK(ibv_wr_complete(qp) == 0);
  expect(&a, 2, OK);
  union ibv_gid source;
  CHECK(ibv_start_poll(b.cq, &(struct ibv_poll_cq_attr){0}) == 0 && b.cq->status == IBV_WC_SUCCESS);
  CHECK(ibv_wc_read_byte_len(b.cq) == skipped + MTU && ibv_wc_read_imm_data(b.cq) == htonl(0x01020304));
  CHECK(ibv_wc_read_src_qp(b.cq) == a.qp->qp_num && ibv_wc_read_slid(b.cq) == 0xffff);
  CHECK(efadv_wc_read_sgid(efadv_cq_from_ibv_cq_ex(b.cq), &source) == 0 &&
        memcmp(&source, &gid, sizeof gid) == 0);
  ibv_end_poll(b.cq);
  CHECK(memcmp(b.memory + skipped, a.memory, MTU) == 0);

  // Inline data, from a sender that it knows, and with an event.
  struct efadv_ah_attr first, second;
  CHECK(efadv_query_ah(make_ah(b.pd), &first, sizeof first) == 0);
  CHECK(efadv_query_ah(make_ah(b.pd), &second, sizeof second) == 0 && first.ahn == second.ahn);
  struct pollfd event = {.fd = b.channel->fd, .events = POLLIN};
  CHECK(ibv_req_notify_cq(ibv_cq_ex_to_cq(b.cq), 0) == 0 && poll(&event, 1, 0) == 0);
  char text[32] = "as much as goes within an entry";
  receive(&b, 3, 0, 100);
  ibv_wr_send(begin(&a, 4));
  ibv_wr_set_ud_addr(qp, a.ah, b.qp->qp_num, QKEY);
  ibv_wr_set_inline_data(qp, text, sizeof text);
  CHECK(ibv_wr_complete(qp) == 0 && poll(&event, 1, PATIENCE_S * 1000) == 1);
  const struct ibv_wc arrived = expect(&b, 3, OK);
  CHECK(arrived.slid == first.ahn && arrived.wc_flags == 0 &&
        memcmp(b.memory + skipped, text, sizeof text) == 0);
  expect(&a, 4, OK);

  // Several laps of each ring, and then the same from their starts.
  for (int round = 0; round < 5 * DEPTH + 1; ++round) check_works(&a, &b);
  receive(&b, 5, 0, 100);
  move(&b, IBV_QPS_ERR, 0, 0);
  expect(&b, 5, FLUSHED);
  move(&a, IBV_QPS_RESET, 0, 0);
  move(&b, IBV_QPS_RESET, 0, 0);
  start(&a, 0);
  start(&b, 0);
  check_works(&a, &b);
}

static void messages(void) {
  messages_on(IBV_QPT_DRIVER);
  messages_on(IBV_QPT_UD);
}

static void reads(void) {
  struct end a = make_sender(IBV_QPT_DRIVER, 0), b = make_sender(IBV_QPT_DRIVER, 0);
  memset(a.memory, 0, MEMORY);
  for (uint32_t part = 0; part < 4; ++part) {
    ibv_wr_rdma_read(begin(&a, part), b.mr->rkey, (uintptr_t)b.memory + part * (MEMORY / 4));
    finish(&a, b.qp->qp_num, QKEY, piece(&a, part * (MEMORY / 4), MEMORY / 4));
  }
  for (uint32_t part = 0; part < 4; ++part) expect(&a, part, OK);
  CHECK(memcmp(a.memory, b.memory, MEMORY) == 0);
}

// Each ends one request, and both QPs go on.
static void failures(void) {
  struct end a = make_sender(IBV_QPT_DRIVER, 0), b = make_end(IBV_QPT_DRIVER, 0);
  const struct ibv_sge word = piece(&a, 0, 8);
  send_to(&a, &b, 1, word);
  CHECK(expect(&a, 1, NOT_READY).status == IBV_WC_RNR_RETRY_EXC_ERR);
  send_to(&a, &b, 2, piece(&a, 0, MTU + 1));
  CHECK(expect(&a, 2, BAD_LENGTH).status == IBV_WC_LOC_LEN_ERR);
  send_to(&a, &b, 3, (struct ibv_sge){word.addr, 8, b.mr->lkey});
  CHECK(expect(&a, 3, BAD_LKEY).status == IBV_WC_LOC_PROT_ERR);
  check_works(&a, &b);
  ibv_wr_send(begin(&a, 4));
  finish(&a, b.qp->qp_num ^ 0x80, QKEY, word);
  expect(&a, 4, BAD_QP);
  ibv_wr_send(begin(&a, 5));
  finish(&a, b.qp->qp_num, QKEY + 1, word);
  expect(&a, 5, BAD_QP);
  ibv_wr_rdma_read(begin(&a, 6), b.mr->rkey, (uintptr_t)b.memory + MEMORY - 4);
  finish(&a, b.qp->qp_num, QKEY, word);
  expect(&a, 6, BAD_RKEY);
  receive(&b, 7, 0, 4);
  send_to(&a, &b, 8, word);
  expect(&a, 8, REMOTE_BAD_LENGTH);
  expect(&b, 7, BAD_LENGTH);
  struct ibv_ah* own = a.ah;
  a.ah = make_ah(b.pd);
  send_to(&a, &b, 9, word);
  expect(&a, 9, BAD_AH);
  a.ah = own;
  check_works(&a, &b);

  // With endless retries, a message waits for its receive.
  move(&a, IBV_QPS_RESET, 0, 0);
  start(&a, 7);
  send_to(&a, &b, 10, word);
  receive(&b, 11, 0, 8);
  expect(&a, 10, OK);
  expect(&b, 11, OK);
}

// Prints the order in which a burst arrives, and that in which it completes.
static void order(void) {
  struct end a = make_sender(IBV_QPT_DRIVER, 0), b = make_end(IBV_QPT_DRIVER, 0);
  for (uint32_t index = 0; index < DEPTH; ++index) receive(&b, index, index * 8, 8);
  for (uint32_t index = 0; index < DEPTH; ++index) send_to(&a, &b, index, piece(&a, index * 8, 8));
  printf("arrived");
  for (int count = 0; count < DEPTH; ++count) {
    const struct ibv_wc completion = next(&b);
    const uint32_t index = ntohl(completion.imm_data);
    CHECK(completion.status == IBV_WC_SUCCESS && index < DEPTH);
    CHECK(memcmp(b.memory + completion.wr_id * 8, a.memory + index * 8, 8) == 0);
    printf(" %u", index);
  }
  printf("\ncompleted");
  for (int count = 0; count < DEPTH; ++count) {
    const struct ibv_wc completion = next(&a);
    CHECK(completion.status == IBV_WC_SUCCESS);
    printf(" %lu", completion.wr_id);
  }
  printf("\n");

  // A request must go even if the program makes no more calls.
  struct pollfd event = {.fd = b.channel->fd, .events = POLLIN};
  receive(&b, 0, 0, 8);
  CHECK(ibv_req_notify_cq(ibv_cq_ex_to_cq(b.cq), 0) == 0);
  send_to(&a, &b, 0, piece(&a, 0, 8));
  CHECK(poll(&event, 1, PATIENCE_S * 1000) == 1);
}

// libefa finds a QP by the low bits of its number, so those of all living ones must differ.
static void numbers(void) {
  struct ibv_device_attr limits;
  struct end a = make_sender(IBV_QPT_DRIVER, 0), b = make_end(IBV_QPT_DRIVER, 0);
  struct ibv_qp_init_attr wanted = {
      .send_cq = a.qp->send_cq, .recv_cq = a.qp->send_cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_UD};
  for (int round = 0; round < 300; ++round) {
    struct ibv_qp* qp = ibv_create_qp(a.pd, &wanted);
    CHECK(qp != NULL && qp->qp_num <= 0xffff && ibv_destroy_qp(qp) == 0);
  }
  int count = 2;
  while (ibv_create_qp(a.pd, &wanted) != NULL) ++count;
  CHECK(errno == ENOMEM && ibv_query_device(context, &limits) == 0 && count == limits.max_qp);
  check_works(&a, &b);
  printf("%d QPs\n", count);
}

#ifdef NEWEST
static void writes(void) {
  struct end a = make_sender(IBV_QPT_DRIVER, EFADV_QP_FLAGS_INLINE_WRITE), b = make_sender(IBV_QPT_DRIVER, 0);
  const uint32_t half = MEMORY / 2;
  memset(b.memory, 0, MEMORY);
  ibv_wr_rdma_write(begin(&a, 1), b.mr->rkey, (uintptr_t)b.memory);
  finish(&a, b.qp->qp_num, QKEY, piece(&a, 0, half + 1));
  CHECK(expect(&a, 1, OK).opcode == IBV_WC_RDMA_WRITE);
  receive(&b, 2, 0, 0);
  ibv_wr_rdma_write_imm(begin(&a, 3), b.mr->rkey, (uintptr_t)b.memory + half + 1, htonl(7));
  finish(&a, b.qp->qp_num, QKEY, piece(&a, half + 1, half - 1));
  expect(&a, 3, OK);
  const struct ibv_wc arrived = expect(&b, 2, OK);
  CHECK(arrived.opcode == IBV_WC_RECV_RDMA_WITH_IMM && arrived.byte_len == half - 1 &&
        arrived.imm_data == htonl(7));
  CHECK(memcmp(a.memory, b.memory, MEMORY) == 0);

  char text[] = "inline";
  struct ibv_qp_ex* qp = begin(&a, 4);
  ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.memory);
  ibv_wr_set_ud_addr(qp, a.ah, b.qp->qp_num, QKEY);
  ibv_wr_set_inline_data(qp, text, sizeof text);
  CHECK(ibv_wr_complete(qp) == 0);
  expect(&a, 4, OK);
  CHECK(memcmp(b.memory, text, sizeof text) == 0);
}

struct queues {
  struct efadv_wq_attr sends, receives;
  struct efadv_cq_attr completions;
  uint32_t posted, polled;
};

static struct queues queues_of(struct end* end) {
  struct queues queues = {0};
  CHECK(efadv_query_qp_wqs(end->qp, &queues.sends, &queues.receives, sizeof queues.sends) == 0);
  CHECK(efadv_query_cq(ibv_cq_ex_to_cq(end->cq), &queues.completions, sizeof queues.completions) == 0);
  return queues;
}

static void ring(struct efadv_wq_attr* queue, uint32_t count) {
  __atomic_store_n(queue->doorbell, count, __ATOMIC_RELEASE);
}

// The status of the next entry of the CQ's first lap.
static int next_status(struct queues* queues, uint16_t id) {
  const uint32_t* entry =
      (uint32_t*)(queues->completions.buffer + queues->polled++ * queues->completions.entry_size);
  const time_t deadline = time(NULL) + PATIENCE_S;
  while ((__atomic_load_n(entry, __ATOMIC_ACQUIRE) >> 24 & 1) == 0)
    CHECK(poll(NULL, 0, 1) == 0 && time(NULL) < deadline);
  CHECK((*entry & 0xffff) == id);
  return *entry >> 16 & 0xff;
}

// Posts a copy of the ring's first entry, with one byte changed.
static int status_with(struct queues* queues, size_t offset, uint8_t value) {
  uint8_t* entry = queues->sends.buffer + queues->posted * queues->sends.entry_size;
  memcpy(entry, queues->sends.buffer, queues->sends.entry_size);
  entry[offset] = value;
  entry[0] = (uint8_t)++queues->posted;
  entry[1] = 0;
  ring(&queues->sends, queues->posted);
  return next_status(queues, queues->posted);
}

static void malformed(void) {
  struct end a = make_sender(IBV_QPT_DRIVER, 0), b = make_end(IBV_QPT_DRIVER, 0);
  check_works(&a, &b);
  struct queues queues = queues_of(&a);
  queues.posted = queues.polled = 1;
  CHECK(status_with(&queues, 2, 0x8f) == BAD_OPERATION);
  CHECK(status_with(&queues, 2, 0x00) == INTERNAL);       // it is no header
  CHECK(status_with(&queues, 2, 0xa1) == BAD_OPERATION);  // an inline read
  CHECK(status_with(&queues, 6, 200) == INTERNAL);        // buffers
  CHECK(status_with(&queues, 13, 0x55) == BAD_AH);
  CHECK(status_with(&queues, 25, 1) == INTERNAL);  // reserved
  CHECK(status_with(&queues, 35, 0xff) == BAD_LENGTH);
  CHECK(status_with(&queues, 39, 0xff) == BAD_LKEY);
  CHECK(status_with(&queues, 46, 0x7f) == BAD_LKEY);  // an address outside the region
  receive(&b, 1, 0, 8);
  CHECK(status_with(&queues, 8, 33) == OK && expect(&b, 1, OK).imm_data == htonl(33));

  ring(&queues.receives, 1);  // an entry of zeros
  CHECK(next_status(&queues, 0) == INTERNAL);
}

static void wild_doorbells(void) {
  for (int is_send = 0; is_send < 2; ++is_send) {
    struct end a = make_end(IBV_QPT_DRIVER, 0);
    struct queues queues = queues_of(&a);
    struct ibv_async_event event;
    receive(&a, 1, 0, 8);
    ring(is_send ? &queues.sends : &queues.receives, 0x9999);
    expect(&a, 1, FLUSHED);
    CHECK(ibv_get_async_event(context, &event) == 0);
    CHECK(event.event_type == IBV_EVENT_QP_FATAL && event.element.qp == a.qp);
    ibv_ack_async_event(&event);
  }
}
#endif

int main(int count, char** arguments) {
  const struct {
    const char* name;
    void (*run)(void);
  } cases[] = {
      {"messages", messages}, {"reads", reads},         {"failures", failures},
      {"order", order},       {"numbers", numbers},
#ifdef NEWEST
      {"writes", writes},     {"malformed", malformed}, {"wild_doorbells", wild_doorbells},
#endif
  };
  struct ibv_device** devices = ibv_get_device_list(NULL);
  CHECK(count == 2 && devices != NULL && devices[0] != NULL);
  context = ibv_open_device(devices[0]);
  CHECK(context != NULL && ibv_query_gid(context, 1, 0, &gid) == 0);
  for (size_t index = 0; index < sizeof cases / sizeof *cases; ++index) {
    if (strcmp(cases[index].name, arguments[1]) != 0) continue;
    cases[index].run();
    return 0;
  }
  CHECK(!"there is no such case");
}
