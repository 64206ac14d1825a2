// What the device may do, and does only in strict mode. These print what they have seen.

#include "rig.h"

#include <poll.h>
#include <pthread.h>

LEGAL(count_empty_polls) {
  connect_pair(IBV_QPT_RC);
  for (int round = 0; round < 40; ++round) {
    post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 8), 0, IBV_SEND_SIGNALED);
    int polls = 0;
    while (ibv_poll_cq(rig.cq, 1, &(struct ibv_wc){0}) == 0) ++polls;
    printf("%d ", polls);
  }
}

LEGAL(completion_that_was_held_back_raises_its_event) {
  struct ibv_comp_channel* channel = ibv_create_comp_channel(rig.context);
  MUST(rig.cq = ibv_create_cq(rig.context, 16, NULL, channel, 0));
  connect_pair(IBV_QPT_RC);
  for (int round = 0; round < 40; ++round) {
    post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 8), 0, IBV_SEND_SIGNALED);
    if (ibv_poll_cq(rig.cq, 1, &(struct ibv_wc){0}) == 1) continue;
    MUST(ibv_req_notify_cq(rig.cq, 0) == 0 && poll(&(struct pollfd){channel->fd, POLLIN}, 1, 60000) == 1);
    MUST(ibv_get_cq_event(channel, &rig.cq, &(void*){NULL}) == 0 &&
         ibv_poll_cq(rig.cq, 1, &(struct ibv_wc){0}) == 1);
  }
}

LEGAL(print_a_failed_completion) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 8), region_size, IBV_SEND_SIGNALED);
  const struct ibv_wc failed = next_completion();
  MUST(failed.status == IBV_WC_REM_ACCESS_ERR && failed.wr_id == 7 && failed.qp_num == rig.a->qp_num);
  printf("%d %u", failed.opcode, failed.byte_len);
}

LEGAL(print_a_failed_completion_of_an_extended_poll) {
  struct ibv_cq_ex* cq = connect_extended_pair(IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 8), region_size, IBV_SEND_SIGNALED);
  while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) != 0) continue;
  MUST(cq->status == IBV_WC_REM_ACCESS_ERR && cq->wr_id == 7 && ibv_wc_read_qp_num(cq) == rig.a->qp_num);
  printf("%d %u", ibv_wc_read_opcode(cq), ibv_wc_read_byte_len(cq));
  ibv_end_poll(cq);
}

LEGAL(print_promises_of_order) {
  connect_pair(IBV_QPT_RC);
  printf("%d %d %d", ibv_query_qp_data_in_order(rig.b, IBV_WR_RDMA_WRITE, 0),
         ibv_query_qp_data_in_order(rig.b, IBV_WR_SEND, 0),
         ibv_query_qp_data_in_order(rig.a, IBV_WR_RDMA_READ, 0));
}

static void* read_queues_while_they_are_posted_to(void* unused) {
  // A change of state has a card look at the QP's queues, even one that changes nothing.
  for (;;) ibv_modify_qp(rig.a, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE);
  return unused;
}

UNLISTED(change_buffers_while_another_thread_reads_the_queue) {
  connect_pair(IBV_QPT_RC);
  MUST(pthread_create(&(pthread_t){0}, NULL, read_queues_while_they_are_posted_to, NULL) == 0);
  for (int round = 0; round < 20000; ++round) {
    post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 8), 0, IBV_SEND_SIGNALED);
    ++bytes_of(rig.here)[0];
    finish(1);
  }
  _exit(0);
}

enum { watched_writes = 30 };

static void watch_last_bytes(void) {
  const volatile char* memory = rig.there->addr;
  int torn = 0;
  for (int round = 1; round <= watched_writes; ++round) {
    meet();
    while (memory[page - 1] != round) continue;
    torn += memory[0] != round;
    meet();
    for (int index = 0; index < page; ++index) MUST(memory[index] == round);
  }
  dprintf(STDOUT_FILENO, "%d", torn);
}

LEGAL(count_torn_writes) {
  connect_to_child(watch_last_bytes);
  for (int round = 1; round <= watched_writes; ++round) {
    memset(rig.here->addr, round, page);
    meet();
    write_from(part(rig.here, 0, page));
    meet();
  }
  await_child();
}
