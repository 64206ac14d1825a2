// Missing fences, what only some cards forgive, and what the kernel refuses.

#include "rig.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#define READ IBV_WR_RDMA_READ
#define WRITE IBV_WR_RDMA_WRITE
#define ADD IBV_WR_ATOMIC_FETCH_AND_ADD

/// The first request has the first word on each side. The second has these offsets, and in the right form a
/// fence.
static void follow(enum ibv_wr_opcode first, enum ibv_wr_opcode second, size_t local, size_t remote) {
  connect_pair(IBV_QPT_RC);
  post_receive(part(rig.there, page, page));
  post(first, part(rig.here, 0, 8), 0, 0);
  post(second, part(rig.here, local, 8), remote, IBV_SEND_SIGNALED | (fixed ? IBV_SEND_FENCE : 0));
  finish(1);
}

MISTAKE("missing-fence", write_over_what_is_being_read) { follow(READ, WRITE, 64, 7); }
MISTAKE("missing-fence", atomic_on_what_is_being_read) { follow(READ, ADD, 64, 0); }
MISTAKE("missing-fence", write_over_an_atomic) { follow(ADD, WRITE, 64, 0); }
MISTAKE("missing-fence", send_of_what_is_being_read) { follow(READ, IBV_WR_SEND, 7, 0); }
MISTAKE("missing-fence", write_of_an_atomics_result) { follow(ADD, WRITE, 0, 64); }
MISTAKE("missing-fence", two_reads_into_the_same_bytes) { follow(READ, READ, 0, 64); }
LEGAL(write_beside_a_read) { follow(READ, WRITE, 8, 8); }
LEGAL(two_reads_of_the_same_bytes) { follow(READ, READ, 8, 0); }
LEGAL(read_repeated) { follow(READ, READ, 0, 0); }
LEGAL(atomics_on_one_counter) { follow(ADD, ADD, 8, 0); }
LEGAL(read_of_what_was_written) { follow(WRITE, READ, 0, 0); }

MISTAKE("missing-fence", fence_between_or_not) {
  connect_pair(IBV_QPT_RC);
  post(READ, part(rig.here, 0, page), 0, IBV_SEND_FENCE);
  post(WRITE, part(rig.here, page, 8), page, fixed ? IBV_SEND_FENCE : 0);
  write_from(part(rig.here, page, 8));
}

static void forward_read(struct ibv_qp* qp, unsigned flags) {
  post(READ, part(rig.here, 0, 8), 0, IBV_SEND_SIGNALED);
  TOO_EARLY(1, submit(qp, request(WRITE, (struct ibv_sge[]){part(rig.here, 0, 8)}, 1, page, flags)));
}

MISTAKE("missing-fence", read_forwarded_inline) {
  connect_pair(IBV_QPT_RC), forward_read(rig.a, IBV_SEND_FENCE | IBV_SEND_INLINE);
}
MISTAKE("missing-fence", read_forwarded_on_another_qp) { connect_pair(IBV_QPT_RC), forward_read(rig.b, 0); }

MISTAKE("missing-fence", read_forwarded_on_another_qp_after_a_fence) {
  connect_pair(IBV_QPT_RC);
  post(READ, part(rig.here, 0, 8), 0, 0);
  post(WRITE, part(rig.here, 64, 8), 64, IBV_SEND_SIGNALED | IBV_SEND_FENCE);
  TOO_EARLY(1, submit(rig.b, request(WRITE, (struct ibv_sge[]){part(rig.here, 0, 8)}, 1, page, 0)));
}

/// A read of the first word on each side, and then a signaled request of the other QP.
static void follow_on_another_qp(enum ibv_wr_opcode second, size_t local, size_t remote) {
  connect_pair(IBV_QPT_RC);
  post(READ, part(rig.here, 0, 8), 0, IBV_SEND_SIGNALED);
  struct ibv_sge entry = part(rig.here, local, 8);
  TOO_EARLY(1, submit(rig.b, request(second, &entry, 1, remote, IBV_SEND_SIGNALED | IBV_SEND_FENCE)));
  finish(1);
}

MISTAKE("missing-fence", two_qps_read_into_the_same_bytes) { follow_on_another_qp(READ, 0, 64); }
MISTAKE("missing-fence", another_qp_writes_over_what_is_being_read) { follow_on_another_qp(WRITE, 64, 7); }
LEGAL(read_repeated_by_another_qp) { follow_on_another_qp(READ, 0, 0); }
LEGAL(another_qp_adds_to_what_is_being_read) { follow_on_another_qp(ADD, 64, 0); }

// The child has its memory at the parent's address, and under the same key.
LEGAL(write_to_the_same_address_of_another_process) {
  connect_to_child(meet);
  struct ibv_qp* looped = make_qp(IBV_QPT_RC);
  connect_qp(looped, looped->qp_num);
  post(READ, part(rig.here, page, 8), 0, IBV_SEND_SIGNALED);
  struct ibv_sge entry = part(rig.here, 2 * page, 8);
  struct ibv_send_wr write = request(WRITE, &entry, 1, 0, IBV_SEND_SIGNALED);
  write.wr.rdma.remote_addr = (uintptr_t)rig.here->addr;
  write.wr.rdma.rkey = rig.here->rkey;
  submit(looped, write);
  finish(2);
  meet();
  await_child();
}

MISTAKE("missing-fence", receive_posted_over_a_read) {
  connect_pair(IBV_QPT_RC);
  post(READ, part(rig.here, 0, 64), 0, IBV_SEND_SIGNALED);
  TOO_EARLY(1, post_receive(part(rig.here, 63, 64)));
}

static void add_inline_write(struct ibv_qp_ex* qp, size_t offset) {
  qp->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_FENCE;
  ibv_wr_rdma_write(qp, rig.there->rkey, (uintptr_t)rig.there->addr + page);
  ibv_wr_set_inline_data(qp, bytes_of(rig.here) + offset, 8);
}

MISTAKE("missing-fence", read_forwarded_inline_in_a_batch) {
  connect_pair(IBV_QPT_RC);
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(rig.a);
  post(READ, part(rig.here, 0, 64), 0, IBV_SEND_SIGNALED);
  TOO_EARLY(1, (ibv_wr_start(qp), add_inline_write(qp, 63), MUST(ibv_wr_complete(qp) == 0)));
  finish(1);
}

MISTAKE("missing-fence", read_forwarded_inline_in_its_own_batch) {
  connect_pair(IBV_QPT_RC);
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(rig.a);
  ibv_wr_start(qp);
  qp->wr_flags = 0;
  ibv_wr_rdma_read(qp, rig.there->rkey, (uintptr_t)rig.there->addr);
  ibv_wr_set_sge(qp, rig.here->lkey, (uintptr_t)rig.here->addr, 64);
  add_inline_write(qp, fixed ? 64 : 63);
  MUST(ibv_wr_complete(qp) == 0);
  finish(1);
}

MISTAKE("empty-sge", empty_entry_in_a_write) {
  connect_pair(IBV_QPT_RC);
  struct ibv_sge entries[] = {part(rig.here, 0, 8), part(rig.here, 8, 0)};
  submit(rig.a, request(WRITE, entries, fixed ? 1 : 2, 0, IBV_SEND_SIGNALED));
  finish(1);
}

MISTAKE("empty-sge", empty_entry_in_a_receive) {
  connect_pair(IBV_QPT_RC), post_receive(part(rig.there, 0, fixed));
}

MISTAKE("sge-beyond-region", receive_one_byte_too_long) {
  connect_pair(IBV_QPT_UD);
  post_receive(part(rig.there, region_size - 100, fixed ? 100 : 101));
}

MISTAKE("sge-beyond-region", second_entry_wholly_beyond) {
  connect_pair(IBV_QPT_RC);
  struct ibv_sge entries[] = {part(rig.there, 0, 64), part(rig.there, fixed ? 64 : region_size, 64)};
  struct ibv_recv_wr receive = {.sg_list = entries, .num_sge = 2}, *refused;
  MUST(ibv_post_recv(rig.b, &receive, &refused) == 0);
}

static void read_once(void) {
  post(READ, part(rig.here, 0, 8), 0, IBV_SEND_SIGNALED);
  finish(1);
}

MISTAKE("read-depth", more_reads_than_the_responder_takes) {
  rig.responder_resources = fixed ? 4 : 2;
  connect_pair(IBV_QPT_RC);
  read_once();
}

MISTAKE("read-depth", more_reads_than_another_process_takes) {
  rig.responder_resources = fixed ? 4 : 2;
  connect_to_child(meet);
  read_once();
  meet();
  await_child();
}

MISTAKE("read-depth", no_reads_allowed) {
  rig.reads_in_flight = fixed;
  connect_pair(IBV_QPT_RC);
  read_once();
}

static struct ibv_cq_ex* started_poll(uint64_t fields) {
  struct ibv_cq_ex* cq = connect_extended_pair(fields);
  post(WRITE, part(rig.here, 0, 8), 0, IBV_SEND_SIGNALED);
  while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) != 0) continue;
  return cq;
}

MISTAKE("unrequested-field", length_not_requested) {
  struct ibv_cq_ex* cq = started_poll(fixed ? IBV_WC_EX_WITH_BYTE_LEN : IBV_WC_EX_WITH_QP_NUM);
  ibv_wc_read_opcode(cq), ibv_wc_read_wc_flags(cq), ibv_wc_read_vendor_err(cq);
  ibv_wc_read_byte_len(cq);
  ibv_end_poll(cq);
}

#define INSIDE_POLL(name, action)           \
  MISTAKE("inside-poll", name) {            \
    struct ibv_cq_ex* cq = started_poll(0); \
    if (fixed) ibv_end_poll(cq);            \
    action;                                 \
    if (!fixed) ibv_end_poll(cq);           \
  }

static void overfill_send_queue(void) {
  struct ibv_send_wr write = request(WRITE, NULL, 0, 0, 0), *refused;
  while (ibv_post_send(rig.a, &write, &refused) == 0) continue;
}

static void overfill_receive_queue(void) {
  struct ibv_recv_wr receive = {0}, *refused;
  while (ibv_post_recv(rig.b, &receive, &refused) == 0) continue;
}

INSIDE_POLL(qp_destroyed_inside_a_poll, ibv_destroy_qp(rig.b))
INSIDE_POLL(qp_reset_inside_a_poll,
            ibv_modify_qp(rig.b, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE))
INSIDE_POLL(send_queue_full_inside_a_poll, overfill_send_queue())
INSIDE_POLL(receive_queue_full_inside_a_poll, overfill_receive_queue())

LEGAL(full_queue_inside_a_poll_that_holds_no_lock) {
  struct ibv_cq_ex* cq = ibv_create_cq_ex(
      rig.context,
      &(struct ibv_cq_init_attr_ex){
          .cqe = 256, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED});
  MUST(rig.cq = ibv_cq_ex_to_cq(cq));
  connect_pair(IBV_QPT_RC);
  post(WRITE, part(rig.here, 0, 8), 0, IBV_SEND_SIGNALED);
  while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) != 0) continue;
  overfill_receive_queue();
  ibv_end_poll(cq);
}

LEGAL(post_and_other_qp_destroyed_inside_a_poll) {
  struct ibv_qp* other = make_qp(IBV_QPT_RC);
  struct ibv_cq_ex* cq = started_poll(0);
  post_receive(part(rig.there, 0, 8));
  ibv_destroy_qp(other);
  ibv_end_poll(cq);
}

MISTAKE("batch-without-data", immediate_data_alone) {
  connect_pair(IBV_QPT_RC);
  post_receive(part(rig.there, 0, 8));
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(rig.a);
  ibv_wr_start(qp);
  qp->wr_flags = 0;
  ibv_wr_send_imm(qp, 7);
  if (fixed) ibv_wr_set_sge_list(qp, 0, NULL);
  MUST(ibv_wr_complete(qp) == 0);
  finish(1);
}

static void receive_at_iova(uint32_t room, uint32_t message) {
  connect_pair(IBV_QPT_RC);
  struct ibv_mr* region =
      ibv_reg_mr_iova(rig.pd, rig.there->addr, page, (uintptr_t)rig.there->addr + 8 * page, full_access);
  MUST(region);
  post_receive(part(region, 8 * page, room));
  post(IBV_WR_SEND, part(rig.here, 0, message), 0, IBV_SEND_SIGNALED);
  finish(2);
}

MISTAKE("scatter-to-iova", small_receive_at_an_iova) {
  fixed ? receive_at_iova(100, 100) : receive_at_iova(32, 8);
}
MISTAKE("scatter-to-iova", small_message_at_an_iova) { receive_at_iova(page, fixed ? 100 : 32); }

MISTAKE("unknown-gid", handle_for_a_gid_of_nobody) {
  struct ibv_ah_attr address = own_address();
  address.grh.dgid.raw[15] ^= fixed ? 0 : 0x55;
  ibv_create_ah(rig.pd, &address);
}

MISTAKE("unknown-gid", loopback_gid_that_no_port_has) {
  struct ibv_ah_attr address = own_address();
  // Each device has the address at an index of its own, and the last entry for it is of RoCE v2.
  union ibv_gid loopback, own;
  inet_pton(AF_INET6, "::ffff:127.0.0.1", loopback.raw);
  for (int index = 0; index < 8 && ibv_query_gid(rig.context, 1, index, &own) == 0; ++index) {
    if (memcmp(&own, &loopback, sizeof own) == 0) address.grh.sgid_index = index;
  }
  inet_pton(AF_INET6, fixed ? "::ffff:127.0.0.1" : "::ffff:127.0.0.9", address.grh.dgid.raw);
  MUST(ibv_create_ah(rig.pd, &address));
}

MISTAKE("controlled-qkey", qkey_with_its_top_bit) {
  give_up_capabilities();
  struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT, .qkey = fixed ? 0x7fffffff : 0x80010000, .port_num = 1};
  MUST(ibv_modify_qp(make_qp(IBV_QPT_UD), &to,
                     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) == 0);
}

static struct rdma_cm_id* bind_to(const char* host, uint16_t port, uint32_t scope) {
  struct rdma_cm_id* id;
  struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = scope};
  inet_pton(AF_INET6, host, &address.sin6_addr);
  MUST(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) == 0);
  rdma_bind_addr(id, (struct sockaddr*)&address);
  return id;
}

MISTAKE("low-port", port_below_1024) { give_up_capabilities(), bind_to("::", fixed ? 1024 : 1023, 0); }
MISTAKE("loopback-listener", listener_at_loopback) {
  MUST(rdma_listen(bind_to(fixed ? "::" : "::ffff:127.0.0.1", 7471, 0), 1) == 0);
}
MISTAKE("link-local-scope", link_local_address_with_no_scope) { bind_to("fe80::1", 7471, fixed); }
