// A region stands for the pages that were there when it was registered.

#include "rig.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/shm.h>
#include <sys/syscall.h>

static void map_anew(void* address, size_t size) {
  MUST(mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
       address);
}

/// Writes from the start of a region; in the right form, after registering it again.
static void use(struct ibv_mr* region) {
  write_from(part(fixed ? enrol(region->addr, region->length) : region, 0, page));
}

#define STALE(name, change)             \
  MISTAKE("stale-registration", name) { \
    connect_pair(IBV_QPT_RC);           \
    char* memory = rig.here->addr;      \
    change;                             \
    use(rig.here);                      \
  }

STALE(unmapped_and_mapped, (munmap(memory, region_size), map_anew(memory, region_size)))
STALE(mapped_over, map_anew(memory, page))
STALE(discarded, madvise(memory, page, MADV_DONTNEED))
STALE(discarded_lazily, madvise(memory, page, MADV_FREE))
STALE(discarded_by_a_raw_system_call, syscall(SYS_madvise, memory, page, MADV_DONTNEED))
STALE(moved_away, (mremap(memory, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, map(page, MAP_PRIVATE)),
                   map_anew(memory, page)))
STALE(moved_onto, mremap(map(page, MAP_PRIVATE), page, page, MREMAP_MAYMOVE | MREMAP_FIXED, memory))

MISTAKE("stale-registration", unmapped_for_good) {
  connect_pair(IBV_QPT_RC);
  if (!fixed) munmap(rig.here->addr, region_size);
  use(rig.here);
}

MISTAKE("stale-registration", only_the_access_registered_again) {
  connect_pair(IBV_QPT_RC);
  map_anew(rig.here->addr, page);
  const int changes = IBV_REREG_MR_CHANGE_ACCESS | (fixed ? IBV_REREG_MR_CHANGE_TRANSLATION : 0);
  MUST(ibv_rereg_mr(rig.here, changes, NULL, rig.here->addr, region_size, IBV_ACCESS_LOCAL_WRITE) == 0);
  write_from(part(rig.here, 0, page));
}

MISTAKE("stale-registration", freed_and_allocated) {
  connect_pair(IBV_QPT_RC);
  mallopt(M_MMAP_THRESHOLD, 1 << 17);
  struct ibv_mr* region = enrol(malloc(1 << 20), 1 << 20);
  free(region->addr);
  void* volatile again = malloc(1 << 20);
  if (fixed) region->addr = again;
  use(region);
}

MISTAKE("stale-registration", heap_shrunk_and_grown) {
  connect_pair(IBV_QPT_RC);
  mallopt(M_TOP_PAD, 0);
  char* end = sbrk(3 * page);
  struct ibv_mr* region = enrol(end + page, 2 * page);
  char* top = sbrk(0);
  MUST(top == end + 3 * page && brk(end) == 0 && brk(top) == 0);
  use(region);
}

MISTAKE("stale-registration", hole_punched_in_shared_memory) {
  connect_pair(IBV_QPT_RC);
  struct ibv_mr* region = enrol(map(page, MAP_SHARED), page);
  MUST(madvise(region->addr, page, MADV_REMOVE) == 0);
  use(region);
}

static void* attach_segment(void* address) {
  const int segment = shmget(IPC_PRIVATE, page, 0600);
  address = shmat(segment, address, 0);
  MUST(shmctl(segment, IPC_RMID, NULL) == 0);
  return address;
}

MISTAKE("stale-registration", system_v_memory_exchanged) {
  connect_pair(IBV_QPT_RC);
  struct ibv_mr* region = enrol(attach_segment(NULL), page);
  write_from(part(region, 0, page));
  MUST(shmdt(region->addr) == 0 && attach_segment(region->addr) == region->addr);
  use(region);
}

MISTAKE("stale-registration", receive_into_a_stale_region) {
  connect_pair(IBV_QPT_RC);
  map_anew(rig.there->addr, page);
  post_receive(part(fixed ? enrol(rig.there->addr, page) : rig.there, 0, page));
}

static void reach_stale_target(enum ibv_wr_opcode opcode) {
  connect_pair(IBV_QPT_RC);
  map_anew(rig.there->addr, page);
  if (fixed) rig.there = enrol(rig.there->addr, page);
  post(opcode, part(rig.here, 0, 8), 0, IBV_SEND_SIGNALED);
  finish(1);
}

MISTAKE("stale-registration", write_to_a_stale_region) { reach_stale_target(IBV_WR_RDMA_WRITE); }
MISTAKE("stale-registration", read_of_a_stale_region) { reach_stale_target(IBV_WR_RDMA_READ); }
MISTAKE("stale-registration", atomic_on_a_stale_region) { reach_stale_target(IBV_WR_ATOMIC_CMP_AND_SWP); }

static void unmap_and_wait(void) {
  // A hole could take the mapping of a link that is just being accepted, and the write would then destroy
  // that.
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  if (!fixed) MUST(mmap(rig.there->addr, rig.there->length, PROT_NONE, flags, -1, 0) == rig.there->addr);
  meet();
  meet();
}

MISTAKE("stale-registration", write_to_a_stale_region_of_another_process) {
  connect_to_child(unmap_and_wait);
  meet();
  write_from(part(rig.here, 0, rig.here->length));
  meet();
  await_child();
}

LEGAL(stale_region_never_used) {
  connect_pair(IBV_QPT_RC);
  write_from(part(rig.here, 0, page));
  munmap(rig.here->addr, region_size);
  ibv_dereg_mr(rig.here);
}

LEGAL(other_pages_of_a_stale_region_used) {
  connect_pair(IBV_QPT_RC);
  munmap(rig.here->addr, page);
  munmap(bytes_of(rig.here) + 2 * page, page);
  write_from(part(rig.here, page, page));
}

LEGAL(shared_memory_keeps_its_pages) {
  connect_pair(IBV_QPT_RC);
  struct ibv_mr* region = enrol(map(page, MAP_SHARED), page);
  MUST(madvise(region->addr, page, MADV_DONTNEED) == 0);
  write_from(part(region, 0, page));
}

LEGAL(on_demand_region_follows_its_mapping) {
  connect_pair(IBV_QPT_RC);
  struct ibv_mr* region =
      ibv_reg_mr(rig.pd, map(page, MAP_PRIVATE), page, full_access | IBV_ACCESS_ON_DEMAND);
  MUST(region);
  map_anew(region->addr, page);
  write_from(part(region, 0, page));
}

LEGAL(partly_registered_mapping_grows) {
  connect_pair(IBV_QPT_RC);
  char* memory = map(4 * page, MAP_PRIVATE);
  ibv_dereg_mr(enrol(memory + page, page));
  MUST(mremap(memory, 4 * page, 1 << 24, MREMAP_MAYMOVE) != MAP_FAILED);
}

LEGAL(once_registered_mapping_merges_with_a_later_neighbour) {
  connect_pair(IBV_QPT_RC);
  // The pages on either side keep it from merging with the rig's regions.
  char* memory = map(10 * page, MAP_PRIVATE) + page;
  MUST(mprotect(memory - page, page, PROT_NONE) == 0 &&
       mprotect(memory + 4 * page, 5 * page, PROT_NONE) == 0);
  ibv_dereg_mr(enrol(memory, page));
  map_anew(memory + 4 * page, 4 * page);
  MUST(mremap(memory, 8 * page, 1 << 24, MREMAP_MAYMOVE) != MAP_FAILED);
}

MISTAKE("stale-registration", discarded_after_its_neighbour_was_deregistered) {
  connect_pair(IBV_QPT_RC);
  char* memory = map(2 * page, MAP_PRIVATE);
  struct ibv_mr* region = enrol(memory, page);
  ibv_dereg_mr(enrol(memory + page, page));
  madvise(memory, page, MADV_DONTNEED);
  use(region);
}

// The child has every descriptor. If an unmapping waited for it, neither process would ever end.
LEGAL(unmapped_after_a_raw_fork_and_closing_the_device) {
  struct ibv_mr* region = enrol(map(page, MAP_PRIVATE), page);
  char* moved = mremap(region->addr, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, map(page, MAP_PRIVATE));
  const pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (child == 0) _exit(pause());
  MUST(ibv_dereg_mr(region) == 0 && ibv_dealloc_pd(rig.pd) == 0 && ibv_close_device(rig.context) == 0);
  MUST(munmap(moved, page) == 0 && kill(child, SIGKILL) == 0);
}

LEGAL(small_block_used_again_under_its_region) {
  connect_pair(IBV_QPT_RC);
  struct ibv_mr* region = enrol(malloc(100), 100);
  free(region->addr);
  void* volatile again = malloc(100);
  MUST(again == region->addr);
  write_from(part(region, 0, 100));
}

static void* map_register_and_unmap(void* unused) {
  struct ibv_cq* cq = ibv_create_cq(rig.context, 4, NULL, NULL, 0);
  struct ibv_qp* qp = ibv_create_qp(
      rig.pd,
      &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC});
  connect_qp(qp, qp->qp_num);
  for (int round = 0; round < 200; ++round) {
    char* memory = map(page, MAP_PRIVATE);
    struct ibv_mr* region = enrol(memory, page);
    submit(qp, request(IBV_WR_RDMA_WRITE, (struct ibv_sge[]){part(region, 0, 8)}, 1, 0, IBV_SEND_SIGNALED));
    while (ibv_poll_cq(cq, 1, &(struct ibv_wc){0}) == 0) continue;
    ibv_dereg_mr(region);
    munmap(memory, page);
  }
  return unused;
}

LEGAL(threads_get_each_others_addresses) {
  connect_pair(IBV_QPT_RC);
  pthread_t threads[3];
  for (int index = 0; index < 3; ++index)
    MUST(pthread_create(&threads[index], NULL, map_register_and_unmap, NULL) == 0);
  for (int index = 0; index < 3; ++index) pthread_join(threads[index], NULL);
}

static void register_file(int file, int sharing, unsigned access) {
  MUST(file >= 0 && ftruncate(file, page) == 0);
  MUST(ibv_reg_mr(rig.pd, mmap(NULL, page, PROT_READ | PROT_WRITE, sharing, file, 0), page, access));
}

// The working folder must be on a disk.
static int file_on_disk(void) { return open(".", O_TMPFILE | O_RDWR, 0600); }

MISTAKE("file-mapping", shared_file_mapping) {
  register_file(file_on_disk(), fixed ? MAP_PRIVATE : MAP_SHARED, full_access);
}

LEGAL(file_mappings_that_the_kernel_takes) {
  register_file(file_on_disk(), MAP_SHARED, IBV_ACCESS_REMOTE_READ);
  register_file(file_on_disk(), MAP_SHARED, full_access | IBV_ACCESS_ON_DEMAND);
  register_file(memfd_create("case", 0), MAP_SHARED, full_access);
  register_file(open("/dev/shm", O_TMPFILE | O_RDWR, 0600), MAP_SHARED, full_access);
}
