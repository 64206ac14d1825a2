// What the C programs of test_rules.py share. They know nothing of Verbsmith.
//
//   cases               lists each case with its rule, or with "-" if it breaks none
//   cases NAME          runs one
//   cases NAME fixed    runs a mistake's right form
//
// Each exits with 0, or with 2 if something that it counts on fails.
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))

#define MISTAKE(rule, name)                                                                  \
  static void name(void);                                                                    \
  __attribute__((constructor)) static void add_##name(void) { add_case(#name, rule, name); } \
  __attribute__((noinline)) static void name(void)
#define LEGAL(name) MISTAKE("-", name)
/// For a case that only a test of its own runs.
#define UNLISTED(name) MISTAKE("-", name)

enum { page = 4096, region_size = 16 * page, depth = 16, test_qkey = 0x1234, full_access = 0xf };

/// Two QPs that lead to each other, on one CQ. Requests go from `here` through `a`, to `there` at `b`.
struct Rig {
  struct ibv_context* context;
  struct ibv_pd* pd;
  struct ibv_cq* cq;
  struct ibv_srq* srq;
  struct ibv_qp *a, *b;
  struct ibv_mr *here, *there;
  struct ibv_ah* ah;
  uint8_t reads_in_flight, responder_resources;
};

extern struct Rig rig;
extern bool fixed;

void add_case(const char* name, const char* rule, void (*run)(void));
_Noreturn void give_up(const char* file, int line, const char* condition);

/// With `rig.cq` and `rig.srq`, if those are set.
void connect_pair(enum ibv_qp_type type);
struct ibv_cq_ex* connect_extended_pair(uint64_t fields);
struct ibv_qp* make_qp(enum ibv_qp_type type);
void connect_qp(struct ibv_qp* qp, uint32_t peer);
void use_srq(void);
struct ibv_ah_attr own_address(void);
/// Forks, and connects `rig.a` to the child's. The child calls `serve` with its memory in `rig.there`, and
/// exits. The parent's `rig.there` is a copy of that struct.
void connect_to_child(void (*serve)(void));
/// Each waits for the other process to call it too.
void meet(void);
/// Takes on the child's status, unless that is 0.
void await_child(void);

void give_up_capabilities(void);

char* map(size_t size, int flags);
struct ibv_mr* enrol(void* address, size_t size);
char* bytes_of(const struct ibv_mr* region);
struct ibv_sge part(const struct ibv_mr* region, size_t offset, uint32_t length);

/// Aimed at `rig.there` or `rig.b`, with wr_id 7.
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge* entries, int count,
                           size_t remote_offset, unsigned flags);
void submit(struct ibv_qp* qp, struct ibv_send_wr request);
/// The same for one SGE, on `rig.a`.
void post(enum ibv_wr_opcode opcode, struct ibv_sge entry, size_t remote_offset, unsigned flags);
/// A signaled write to the start of `rig.there`, and its completion.
void write_from(struct ibv_sge entry);
void post_receive(struct ibv_sge entry);
struct ibv_wc next_completion(void);
/// Polls that many, which must be successes.
void finish(int count);
/// Polls them first in the right form, and last in the wrong one.
#define TOO_EARLY(count, action) \
  do {                           \
    if (fixed) finish(count);    \
    action;                      \
    if (!fixed) finish(count);   \
  } while (false)
