#include "rig.h"

#include <linux/capability.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

struct Rig rig = {.reads_in_flight = 4, .responder_resources = 4};
bool fixed;

static struct Case {
  const char *name, *rule;
  void (*run)(void);
} cases[256];
static int case_count;
static int other_process = -1;

void add_case(const char* name, const char* rule, void (*run)(void)) {
  cases[case_count++] = (struct Case){name, rule, run};
}

void give_up(const char* file, int line, const char* condition) {
  fprintf(stderr, "%s:%d: %s does not hold; errno is %d\n", file, line, condition, errno);
  _exit(2);
}

static void open_device(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  MUST(devices != NULL && devices[0] != NULL);
  MUST(rig.context = ibv_open_device(devices[0]));
  MUST(rig.pd = ibv_alloc_pd(rig.context));
  ibv_free_device_list(devices);
}

void give_up_capabilities(void) {
  struct __user_cap_data_struct none[2] = {0};
  MUST(syscall(SYS_capset, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3}, none) == 0);
}

char* map(size_t size, int flags) {
  char* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
  MUST(memory != MAP_FAILED);
  return memory;
}

struct ibv_mr* enrol(void* address, size_t size) {
  struct ibv_mr* region = ibv_reg_mr(rig.pd, address, size, full_access);
  MUST(region);
  return region;
}

char* bytes_of(const struct ibv_mr* region) { return region->addr; }

struct ibv_sge part(const struct ibv_mr* region, size_t offset, uint32_t length) {
  return (struct ibv_sge){(uintptr_t)region->addr + offset, length, region->lkey};
}

struct ibv_ah_attr own_address(void) {
  struct ibv_port_attr port;
  MUST(ibv_query_port(rig.context, 1, &port) == 0);
  struct ibv_ah_attr address = {.grh.hop_limit = 1, .dlid = port.lid, .is_global = 1, .port_num = 1};
  MUST(ibv_query_gid(rig.context, 1, 0, &address.grh.dgid) == 0);
  return address;
}

struct ibv_qp* make_qp(enum ibv_qp_type type) {
  if (rig.cq == NULL) MUST(rig.cq = ibv_create_cq(rig.context, 256, NULL, NULL, 0));
  const uint64_t sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  struct ibv_qp_init_attr_ex wanted = {
      .send_cq = rig.cq,
      .recv_cq = rig.cq,
      .srq = rig.srq,
      .cap = {depth, depth, 3, 3, 64},
      .qp_type = type,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
      .pd = rig.pd,
      .send_ops_flags =
          type == IBV_QPT_RC ? sends | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ : sends};
  struct ibv_qp* qp = ibv_create_qp_ex(rig.context, &wanted);
  MUST(qp);
  return qp;
}

void connect_qp(struct ibv_qp* qp, uint32_t peer) {
  const bool is_rc = qp->qp_type == IBV_QPT_RC;
  const bool is_ud = qp->qp_type == IBV_QPT_UD;
  struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT,
                           .path_mtu = IBV_MTU_1024,
                           .qkey = test_qkey,
                           .dest_qp_num = peer,
                           .qp_access_flags = is_rc ? full_access : IBV_ACCESS_REMOTE_WRITE,
                           .ah_attr = own_address(),
                           .max_rd_atomic = rig.reads_in_flight,
                           .max_dest_rd_atomic = rig.responder_resources,
                           .min_rnr_timer = 1,
                           .port_num = 1,
                           .timeout = 18,
                           .retry_cnt = 7,
                           .rnr_retry = 7};
  MUST(ibv_modify_qp(qp, &to,
                     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                         (is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)) == 0);
  to.qp_state = IBV_QPS_RTR;
  const int path = is_ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  MUST(ibv_modify_qp(qp, &to,
                     IBV_QP_STATE | path | (is_rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0)) ==
       0);
  to.qp_state = IBV_QPS_RTS;
  const int retries =
      is_rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0;
  MUST(ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_SQ_PSN | retries) == 0);
}

void connect_pair(enum ibv_qp_type type) {
  rig.here = enrol(map(region_size, MAP_PRIVATE), region_size);
  rig.there = enrol(map(region_size, MAP_PRIVATE), region_size);
  rig.a = make_qp(type);
  rig.b = make_qp(type);
  connect_qp(rig.a, rig.b->qp_num);
  connect_qp(rig.b, rig.a->qp_num);
  struct ibv_ah_attr address = own_address();
  if (type == IBV_QPT_UD) MUST(rig.ah = ibv_create_ah(rig.pd, &address));
}

struct ibv_cq_ex* connect_extended_pair(uint64_t fields) {
  struct ibv_cq_ex* cq =
      ibv_create_cq_ex(rig.context, &(struct ibv_cq_init_attr_ex){.cqe = 256, .wc_flags = fields});
  MUST(cq);
  rig.cq = ibv_cq_ex_to_cq(cq);
  connect_pair(IBV_QPT_RC);
  return cq;
}

void use_srq(void) {
  MUST(rig.srq = ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){.attr = {depth, 3}}));
}

static void swap(void* data, size_t size) {
  MUST(write(other_process, data, size) == (ssize_t)size &&
       recv(other_process, data, size, MSG_WAITALL) == (ssize_t)size);
}

void meet(void) { swap(&(char){0}, 1); }

void connect_to_child(void (*serve)(void)) {
  int ends[2];
  MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  const bool is_child = fork() == 0;
  other_process = ends[is_child];
  close(ends[!is_child]);
  open_device();
  static struct ibv_mr theirs;
  rig.here = enrol(map(64 * region_size, MAP_PRIVATE), 64 * region_size);
  rig.a = rig.b = make_qp(IBV_QPT_RC);
  uint32_t peer = rig.a->qp_num;
  theirs = *rig.here;
  swap(&peer, sizeof peer);
  swap(&theirs, sizeof theirs);
  rig.there = is_child ? rig.here : &theirs;
  connect_qp(rig.a, peer);
  meet();
  if (!is_child) return;
  serve();
  _exit(0);
}

void await_child(void) {
  int status = 0;
  MUST(wait(&status) > 0 && WIFEXITED(status));
  if (status != 0) exit(WEXITSTATUS(status));
}

struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge* entries, int count,
                           size_t remote_offset, unsigned flags) {
  struct ibv_send_wr made = {
      .wr_id = 7, .sg_list = entries, .num_sge = count, .opcode = opcode, .send_flags = flags};
  made.wr.rdma.remote_addr = (uintptr_t)rig.there->addr + remote_offset;
  if (rig.ah != NULL) {
    made.wr.ud.ah = rig.ah;
    made.wr.ud.remote_qpn = rig.b->qp_num;
    made.wr.ud.remote_qkey = test_qkey;
  } else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    made.wr.atomic.compare_add = 1;
    made.wr.atomic.rkey = rig.there->rkey;
  } else {
    made.wr.rdma.rkey = rig.there->rkey;
  }
  return made;
}

void submit(struct ibv_qp* qp, struct ibv_send_wr request) {
  struct ibv_send_wr* refused;
  MUST(ibv_post_send(qp, &request, &refused) == 0);
}

void post(enum ibv_wr_opcode opcode, struct ibv_sge entry, size_t remote_offset, unsigned flags) {
  submit(rig.a, request(opcode, &entry, 1, remote_offset, flags));
}

void write_from(struct ibv_sge entry) {
  post(IBV_WR_RDMA_WRITE, entry, 0, IBV_SEND_SIGNALED);
  finish(1);
}

void post_receive(struct ibv_sge entry) {
  struct ibv_recv_wr receive = {.wr_id = 9, .sg_list = &entry, .num_sge = 1}, *refused;
  MUST((rig.srq != NULL ? ibv_post_srq_recv(rig.srq, &receive, &refused)
                        : ibv_post_recv(rig.b, &receive, &refused)) == 0);
}

struct ibv_wc next_completion(void) {
  struct ibv_wc completion;
  for (const time_t end = time(NULL) + 60; ibv_poll_cq(rig.cq, 1, &completion) != 1;) MUST(time(NULL) < end);
  return completion;
}

void finish(int count) {
  while (count-- > 0) MUST(next_completion().status == IBV_WC_SUCCESS);
}

int main(int count, char** arguments) {
  fixed = count > 2;
  for (const struct Case* each = cases; each != cases + case_count; ++each) {
    if (count == 1) {
      printf("%s %s\n", each->name, each->rule);
    } else if (strcmp(each->name, arguments[1]) == 0) {
      open_device();
      each->run();
      return 0;
    }
  }
  return count == 1 ? 0 : 2;
}
