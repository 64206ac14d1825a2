// A request's memory, region and address handle belong to the device until its completion has been polled.

#include "rig.h"

enum { signaled = IBV_SEND_SIGNALED };

static void change_send(enum ibv_qp_type type, enum ibv_wr_opcode opcode) {
  connect_pair(type);
  post_receive(part(rig.there, page, page));
  post(opcode, part(rig.here, 3, 1000), 0, signaled);
  TOO_EARLY(opcode == IBV_WR_RDMA_WRITE ? 1 : 2, bytes_of(rig.here)[1002] ^= 0x80);
}

MISTAKE("buffer-changed", rc_send_changed) { change_send(IBV_QPT_RC, IBV_WR_SEND); }
MISTAKE("buffer-changed", rc_write_with_immediate_changed) {
  change_send(IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM);
}
MISTAKE("buffer-changed", uc_write_changed) { change_send(IBV_QPT_UC, IBV_WR_RDMA_WRITE); }
MISTAKE("buffer-changed", ud_send_changed) { change_send(IBV_QPT_UD, IBV_WR_SEND_WITH_IMM); }

MISTAKE("buffer-changed", one_bit_of_a_long_write_changed) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, region_size), 0, signaled);
  TOO_EARLY(1, bytes_of(rig.here)[40001] ^= 1);
}

MISTAKE("buffer-changed", two_words_exchanged) {
  connect_pair(IBV_QPT_RC);
  uint64_t* words = rig.here->addr;
  words[16] = 5;
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, page), 0, signaled);
  TOO_EARLY(1, (words[16] = 0, words[32] = 5));
}

MISTAKE("buffer-changed", last_of_three_entries_changed) {
  connect_pair(IBV_QPT_RC);
  struct ibv_sge entries[] = {part(rig.here, 0, 8), part(rig.here, 100, 8), part(rig.here, 200, 8)};
  submit(rig.a, request(IBV_WR_RDMA_WRITE, entries, 3, 0, signaled));
  TOO_EARLY(1, bytes_of(rig.here)[207] = 1);
}

MISTAKE("buffer-changed", target_of_a_read_changed) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_READ, part(rig.here, 0, region_size), 0, signaled);
  TOO_EARLY(1, bytes_of(rig.here)[30000] = 1);
}

MISTAKE("buffer-changed", result_of_an_atomic_changed) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_ATOMIC_FETCH_AND_ADD, part(rig.here, 0, 8), 0, signaled);
  TOO_EARLY(1, bytes_of(rig.here)[0] = 9);
}

MISTAKE("buffer-changed", unsignaled_write_changed) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 64), 0, 0);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 64, 64), 64, signaled);
  TOO_EARLY(1, bytes_of(rig.here)[0] = 1);
}

MISTAKE("buffer-changed", unsignaled_write_that_nothing_covers_changed) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 64), 0, fixed ? signaled : 0);
  if (fixed) finish(1);
  bytes_of(rig.here)[0] = 1;
}

MISTAKE("buffer-changed", changed_after_an_earlier_completion) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 64), 0, signaled);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 64, 64), 64, signaled);
  finish(1);
  TOO_EARLY(1, bytes_of(rig.here)[64] = 1);
}

MISTAKE("buffer-changed", one_buffer_filled_for_each_of_many_writes) {
  connect_pair(IBV_QPT_RC);
  for (int round = 0; round < 1000; ++round) {
    for (int index = 0; index < 2; ++index) {
      bytes_of(rig.here)[0] = (char)index;
      post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 512), 0, signaled);
      if (fixed) finish(1);
    }
    if (!fixed) finish(2);
  }
}

MISTAKE("buffer-changed", changed_before_the_qp_fails) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 64), 0, signaled);
  if (!fixed) bytes_of(rig.here)[0] = 1;
  MUST(ibv_modify_qp(rig.a, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
  bytes_of(rig.here)[0] = 2;
  next_completion();
}

MISTAKE("buffer-changed", changed_before_underscore_exit) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 64), 0, signaled);
  if (fixed) finish(1);
  bytes_of(rig.here)[0] = 1;
  _exit(0);
}

static void change_beside_an_atomic(bool comes_first) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_WRITE, part(rig.there, 0, 2 * page), 4 * page, signaled);
  if (!fixed && comes_first) bytes_of(rig.there)[page] = 1;
  for (int word = 0; word < 2; ++word)
    post(IBV_WR_ATOMIC_FETCH_AND_ADD, part(rig.here, 8 * word, 8), 8 * word, signaled);
  if (!fixed && !comes_first) bytes_of(rig.there)[0] = 9;
  finish(3);
}

MISTAKE("buffer-changed", long_buffer_changed_before_an_atomic_on_it) { change_beside_an_atomic(true); }
MISTAKE("buffer-changed", long_buffer_changed_after_an_atomic_on_it) { change_beside_an_atomic(false); }

static struct ibv_mr* enrol_on_demand(void* address, size_t size) {
  struct ibv_mr* region = ibv_reg_mr(rig.pd, address, size, full_access | IBV_ACCESS_ON_DEMAND);
  MUST(region);
  return region;
}

MISTAKE("buffer-changed", on_demand_target_of_a_read_changed) {
  connect_pair(IBV_QPT_RC);
  memset(rig.there->addr, 5, page);
  struct ibv_mr* region = enrol_on_demand(map(page, MAP_PRIVATE), page);
  post(IBV_WR_RDMA_READ, part(region, 0, page), 0, signaled);
  TOO_EARLY(1, bytes_of(region)[300] = 1);
}

MISTAKE("buffer-changed", batch_changed) {
  connect_pair(IBV_QPT_RC);
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(rig.a);
  ibv_wr_start(qp);
  qp->wr_flags = signaled;
  ibv_wr_rdma_write(qp, rig.there->rkey, (uintptr_t)rig.there->addr);
  ibv_wr_set_sge(qp, rig.here->lkey, (uintptr_t)rig.here->addr, 100);
  MUST(ibv_wr_complete(qp) == 0);
  TOO_EARLY(1, bytes_of(rig.here)[99] = 1);
}

MISTAKE("buffer-changed", changed_before_an_extended_poll) {
  struct ibv_cq_ex* cq = connect_extended_pair(0);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 64), 0, signaled);
  if (!fixed) bytes_of(rig.here)[0] = 1;
  while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) != 0) continue;
  bytes_of(rig.here)[0] = 2;
  ibv_end_poll(cq);
}

static void change_receive(bool before_the_message) {
  connect_pair(IBV_QPT_RC);
  if (fixed) memset(rig.there->addr, 1, page);
  post_receive(part(rig.there, 0, page));
  if (!fixed && before_the_message) memset(rig.there->addr, 1, page);
  post(IBV_WR_SEND, part(rig.here, 0, page), 0, signaled);
  if (!fixed && !before_the_message) memset(rig.there->addr, 1, page);
  finish(2);
}

MISTAKE("buffer-changed", receive_changed_before_its_message) { change_receive(true); }
MISTAKE("buffer-changed", receive_changed_after_its_message) { change_receive(false); }
MISTAKE("buffer-changed", shared_receive_changed) { use_srq(), change_receive(true); }

static void receive_a_long_message(void) {
  post_receive(part(rig.there, 0, rig.there->length));
  finish(1);
  meet();
}

MISTAKE("buffer-changed", send_to_another_process_changed) {
  connect_to_child(receive_a_long_message);
  post(IBV_WR_SEND, part(rig.here, 0, rig.here->length), 0, signaled);
  TOO_EARLY(1, bytes_of(rig.here)[500000] = 1);
  meet();
  await_child();
}

// The request starts beyond the allocator's own words, so that freeing changes none of its bytes.
static char* write_from_the_heap(void) {
  connect_pair(IBV_QPT_RC);
  char* block = calloc(1, page);
  MUST(enrol(calloc(1, page), page));  // so that the block cannot grow in place
  post(IBV_WR_RDMA_WRITE, part(enrol(block, page), 256, 256), 0, signaled);
  return block;
}

MISTAKE("buffer-freed", freed) {
  char* block = write_from_the_heap();
  TOO_EARLY(1, free(block));
}

static void (*volatile release)(void*) = free;

MISTAKE("buffer-freed", freed_through_a_static_pointer) {
  char* block = write_from_the_heap();
  TOO_EARLY(1, release(block));
}

static void free_after_many_others(int count) {
  connect_pair(IBV_QPT_RC);
  char* other = malloc(64);
  enrol(other, 64);
  char* block = calloc(1, page);
  post(IBV_WR_RDMA_WRITE, part(enrol(block, page), 256, 256), 0, signaled);
  // The allocator gives the same block each time.
  for (int round = 0; round < count; ++round) release(other), MUST(malloc(64) == other);
  TOO_EARLY(1, free(block));
}

MISTAKE("buffer-freed", freed_after_a_thousand_others) { free_after_many_others(1000); }
UNLISTED(freed_after_too_many_others) { free_after_many_others(70000); }

MISTAKE("buffer-freed", on_demand_freed) {
  connect_pair(IBV_QPT_RC);
  char* block = calloc(1, page);
  post(IBV_WR_RDMA_WRITE, part(enrol_on_demand(block, page), 256, 256), 0, signaled);
  TOO_EARLY(1, free(block));
}

MISTAKE("buffer-freed", freed_under_an_implicit_region) {
  connect_pair(IBV_QPT_RC);
  char* block = calloc(1, page);
  post(IBV_WR_RDMA_WRITE, part(enrol_on_demand(NULL, SIZE_MAX), (uintptr_t)block + 256, 256), 0, signaled);
  TOO_EARLY(1, free(block));
}

MISTAKE("buffer-freed", on_demand_unmapped) {
  connect_pair(IBV_QPT_RC);
  struct ibv_mr* region = enrol_on_demand(map(page, MAP_PRIVATE), page);
  post(IBV_WR_RDMA_WRITE, part(region, 0, 256), 0, signaled);
  TOO_EARLY(1, munmap(region->addr, page));
}

MISTAKE("buffer-freed", reallocated) {
  char* block = write_from_the_heap();
  TOO_EARLY(1, MUST(enrol(realloc(block, 1 << 20), page)));
}

MISTAKE("buffer-freed", reallocated_as_an_array) {
  char* block = write_from_the_heap();
  TOO_EARLY(1, MUST(reallocarray(block, 1024, 1024)));
}

MISTAKE("buffer-freed", shrunk) {
  char* block = write_from_the_heap();
  TOO_EARLY(1, MUST(enrol(realloc(block, 64), 64)));
}

MISTAKE("buffer-freed", unmapped) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, page), 0, signaled);
  TOO_EARLY(1, munmap(rig.here->addr, region_size));
}

MISTAKE("buffer-freed", unmapped_before_the_device_has_read_it) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_SEND, part(rig.here, 0, page), 0, signaled);
  if (!fixed) munmap(rig.here->addr, region_size);
  post_receive(part(rig.there, 0, page));
  finish(2);
}

MISTAKE("buffer-freed", receive_unmapped) {
  connect_pair(IBV_QPT_RC);
  post_receive(part(rig.there, 0, page));
  if (!fixed) munmap(rig.there->addr, region_size);
  post(IBV_WR_SEND, part(rig.here, 0, page), 0, signaled);
  finish(2);
}

MISTAKE("buffer-freed", shared_receive_freed_before_there_is_a_qp) {
  use_srq();
  struct ibv_mr* inbox = enrol(map(page, MAP_PRIVATE), page);
  post_receive(part(inbox, 0, page));
  if (!fixed) madvise(inbox->addr, page, MADV_DONTNEED);
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_SEND, part(rig.here, 0, 100), 0, signaled);
  finish(2);
}

MISTAKE("region-deregistered", deregistered) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, page), 0, signaled);
  TOO_EARLY(1, ibv_dereg_mr(rig.here));
}

MISTAKE("region-deregistered", deregistered_under_an_unsignaled_read) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_READ, part(rig.here, 0, page), page, 0);
  if (!fixed) ibv_dereg_mr(rig.here);
  write_from(part(enrol(map(page, MAP_PRIVATE), page), 0, 8));
}

MISTAKE("region-deregistered", deregistered_under_a_shared_receive) {
  use_srq();
  connect_pair(IBV_QPT_RC);
  struct ibv_mr* inbox = enrol(map(page, MAP_PRIVATE), page);
  post_receive(part(inbox, 0, page));
  if (!fixed) ibv_dereg_mr(inbox);
  post(IBV_WR_SEND, part(rig.here, 0, 100), 0, signaled);
  next_completion(), next_completion();
}

MISTAKE("region-deregistered", deregistered_under_a_receive_that_stays_posted) {
  connect_pair(IBV_QPT_RC);
  post_receive(part(rig.there, 0, page));
  if (fixed) ibv_destroy_qp(rig.b);
  ibv_dereg_mr(rig.there);
}

static void destroy_handle_after(unsigned flags) {
  connect_pair(IBV_QPT_UD);
  post(IBV_WR_SEND, part(rig.here, 0, 8), 0, flags);
  TOO_EARLY(1, ibv_destroy_ah(rig.ah));
}

MISTAKE("ah-destroyed", handle_destroyed) { destroy_handle_after(signaled); }
MISTAKE("ah-destroyed", handle_of_an_inline_send_destroyed) {
  destroy_handle_after(signaled | IBV_SEND_INLINE);
}

LEGAL(inline_data_changed) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 64), 0, signaled | IBV_SEND_INLINE);
  memset(rig.here->addr, 1, 64);
  ibv_dereg_mr(rig.here);
  finish(1);
}

LEGAL(neighbouring_bytes_changed) {
  connect_pair(IBV_QPT_RC);
  for (uint32_t length = 1; length < 300; ++length) {
    post(IBV_WR_RDMA_WRITE, part(rig.here, length, length), 0, signaled);
    ++bytes_of(rig.here)[length - 1];
    ++bytes_of(rig.here)[2 * length];
    finish(1);
  }
}

LEGAL(device_writes_into_a_buffer_that_is_being_sent) {
  connect_pair(IBV_QPT_RC);
  for (size_t index = 0; index < region_size; ++index) bytes_of(rig.here)[index] = (char)(index % 251);
  for (uint32_t length = 1; length < page; length += 37) {
    submit(rig.b,
           request(IBV_WR_RDMA_WRITE, (struct ibv_sge[]){part(rig.there, 5, 3000)}, 1, 8 * page, signaled));
    post(IBV_WR_RDMA_WRITE, part(rig.here, length, length), length % 301, signaled);
    post(IBV_WR_ATOMIC_FETCH_AND_ADD, part(rig.here, 8 * page, 8), 8,
         length % 2 == 0 ? signaled : signaled | IBV_SEND_FENCE);
    finish(3);
  }
}

LEGAL(one_buffer_for_all_receives_and_sends) {
  connect_pair(IBV_QPT_RC);
  for (int index = 0; index < depth; ++index) post_receive(part(rig.there, 0, page));
  for (int round = 0; round < 200; ++round) {
    memset(rig.here->addr, round, page);
    post(IBV_WR_SEND, part(rig.here, 0, 1 + round * 20), 0, signaled);
    post(IBV_WR_SEND, part(rig.there, 0, page), 0, signaled);
    finish(4);
    post_receive(part(rig.there, 0, page));
    post_receive(part(rig.there, 0, page));
  }
}

MISTAKE("buffer-changed", reply_changed_where_a_small_message_came) {
  connect_pair(IBV_QPT_RC);
  post_receive(part(rig.here, 0, page));
  post(IBV_WR_SEND, part(rig.there, 0, 16), 0, signaled);
  finish(2);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, page), 0, signaled);
  TOO_EARLY(1, bytes_of(rig.here)[0] = 1);
}

LEGAL(small_messages_into_one_buffer_of_two_regions) {
  connect_pair(IBV_QPT_RC);
  post_receive(part(rig.there, 0, 64));
  post_receive(part(enrol(rig.there->addr, page), 0, 64));
  for (int round = 1; round <= 2; ++round) {
    memset(rig.here->addr, round, 16);
    post(IBV_WR_SEND, part(rig.here, 0, 16), 0, signaled);
    finish(2);
  }
}

// The two have the same wr_id, and the later is polled first.
LEGAL(shared_receives_polled_out_of_order) {
  use_srq();
  connect_pair(IBV_QPT_RC);
  const struct Rig first = rig;
  rig.cq = NULL;
  connect_pair(IBV_QPT_RC);
  post_receive(part(rig.there, 0, 100));
  post_receive(part(rig.there, 100, 100));
  submit(first.a, request(IBV_WR_SEND, (struct ibv_sge[]){part(rig.here, 0, 100)}, 1, 0, signaled));
  post(IBV_WR_SEND, part(rig.here, 0, 100), 0, signaled);
  finish(2);
  memset(bytes_of(rig.there) + 100, 1, 100);
  rig.cq = first.cq;
  finish(2);
}

LEGAL(teardown_with_receives_and_an_unsignaled_write_left) {
  connect_pair(IBV_QPT_RC);
  char* inbox = malloc(page);
  struct ibv_mr* region = enrol(inbox, page);
  post_receive(part(region, 0, page));
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 8), 0, 0);
  ibv_dereg_mr(region);
  free(inbox);
  ibv_dereg_mr(rig.here);
  ibv_destroy_qp(rig.a);
  ibv_destroy_qp(rig.b);
}

LEGAL(buffers_used_again_after_a_flush_or_a_reset) {
  connect_pair(IBV_QPT_RC);
  post_receive(part(rig.there, 0, page));
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, 8), page, 0);
  MUST(ibv_modify_qp(rig.b, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
  MUST(ibv_modify_qp(rig.a, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE) == 0);
  memset(rig.there->addr, 1, page);
  memset(rig.here->addr, 1, page);
  ibv_dereg_mr(rig.there);
  MUST(next_completion().status == IBV_WC_WR_FLUSH_ERR);
}

LEGAL(receive_on_the_stack_left_at_exit) {
  connect_pair(IBV_QPT_RC);
  char inbox[page] = {1};
  post_receive(part(enrol(inbox, page), 0, page));
}

LEGAL(child_changes_its_copy) {
  connect_pair(IBV_QPT_RC);
  post(IBV_WR_RDMA_WRITE, part(rig.here, 0, page), 0, signaled);
  if (fork() == 0) {
    memset(rig.here->addr, 1, page);
    munmap(rig.there->addr, region_size);
    exit(0);
  }
  await_child();
  finish(1);
  write_from(part(rig.here, 0, page));
}
