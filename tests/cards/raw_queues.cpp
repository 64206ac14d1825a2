// Writes an mlx5 card's queues and commands itself, well and badly. test_bad_input.py names a scene, and
// checks what this prints and what the card logs.
#include "cards/raw_queues.hpp"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include <cstdlib>

namespace {

constexpr std::uint32_t no_key = 0xabcd00;
constexpr std::uint8_t four_bytes = 8;  // the modifiers of a masked atomic
constexpr std::uint8_t eight_bytes = 9;

const char* scene = "";

bool is(const char* name) { return std::strcmp(scene, name) == 0; }

void fill(char* bytes, std::size_t size, unsigned seed) {
  for (std::size_t index = 0; index < size; ++index)
    bytes[index] = static_cast<char>(1 + (seed + index) % 251);
}

bool is_zero(const char* bytes, std::size_t size) {
  return bytes[0] == 0 && std::memcmp(bytes, bytes + 1, size - 1) == 0;
}

/// Takes the two completions of a send, and returns the receive's.
mlx5_cqe64& receive_of(RawQueues& queues) {
  mlx5_cqe64& first = queues.completion();
  mlx5_cqe64& second = queues.completion();
  const bool is_first = mlx5dv_get_cqe_opcode(&first) == MLX5_CQE_RESP_SEND;
  REQUIRE(mlx5dv_get_cqe_opcode(is_first ? &second : &first) == MLX5_CQE_REQ);
  REQUIRE(mlx5dv_get_cqe_opcode(is_first ? &first : &second) == MLX5_CQE_RESP_SEND);
  return is_first ? first : second;
}

// Good entries.

void transfers() {
  RawQueues queues;
  char* const from = queues.memory;
  char* const to = from + 4096;
  fill(from, 1000, 0);
  queues.run(Entry(MLX5_OPCODE_NOP));
  queues.post_receive(to, 1000, queues.key);
  queues.post(Entry(MLX5_OPCODE_SEND).data(from, 300, queues.key).data(from + 300, 400, queues.key));
  REQUIRE(be32toh(receive_of(queues).byte_cnt) == 700 && std::memcmp(from, to, 700) == 0 && to[700] == 0);
  queues.run(Entry(MLX5_OPCODE_RDMA_WRITE).remote(to + 1000, queues.key).data(from, 1000, queues.key));
  queues.run(Entry(MLX5_OPCODE_RDMA_READ).remote(to + 1000, queues.key).data(to + 2000, 1000, queues.key));
  REQUIRE(std::memcmp(from, to + 1000, 1000) == 0 && std::memcmp(from, to + 2000, 1000) == 0);
}

// Three blocks each, so that the ring's end falls at every place in an entry. The CQ goes round too.
void wrapping() {
  RawQueues queues;
  for (unsigned round = 0; round < 3 * queues.rings.sq.wqe_cnt + 2 * queues.completion_ring.cqe_cnt;
       ++round) {
    char message[150];
    fill(message, sizeof message, round);
    queues.run(
        Entry(MLX5_OPCODE_RDMA_WRITE).remote(queues.memory, queues.key).inline_data(message, sizeof message));
    REQUIRE(std::memcmp(queues.memory, message, sizeof message) == 0 && queues.memory[sizeof message] == 0);
  }
}

void masked_atomics() {
  RawQueues queues;
  auto* const wide = reinterpret_cast<std::uint64_t*>(queues.memory);
  auto* const narrow = reinterpret_cast<std::uint32_t*>(wide + 1);
  void* const result = wide + 2;
  const auto run = [&](std::uint8_t opcode, auto* word, std::initializer_list<std::uint32_t> operands) {
    auto before = *word;
    queues.run(Entry(opcode, sizeof before == 4 ? four_bytes : eight_bytes)
                   .remote(word, queues.key)
                   .words(operands)
                   .data(result, sizeof before, queues.key));
    if constexpr (sizeof before == 4) before = htobe32(before);
    REQUIRE(std::memcmp(result, &before, sizeof before) == 0);
    return *word;
  };
  // An addition has its addend and the top bits of its fields, past which nothing is carried.
  narrow[0] = 7;
  narrow[1] = 0x0001ffff;
  REQUIRE(run(MLX5_OPCODE_ATOMIC_MASKED_FA, &narrow[1], {0x00010001, 0x80008000}) == 0x00020000);
  REQUIRE(run(MLX5_OPCODE_ATOMIC_MASKED_FA, &narrow[1], {0xffffffff, 0}) == 0x0001ffff);
  *wide = 0x1ffffffff;
  REQUIRE(run(MLX5_OPCODE_ATOMIC_MASKED_FA, wide, {0, 1, 0, 0x80000000}) == 0x100000000);
  // A swap has what to swap and to compare, and then the mask of each.
  REQUIRE(run(MLX5_OPCODE_ATOMIC_MASKED_CS, &narrow[1], {0xaaaaaaaa, 0x99ff, 0xff000000, 0xff}) ==
          0xaa01ffff);
  REQUIRE(run(MLX5_OPCODE_ATOMIC_MASKED_CS, &narrow[1], {0, 0x99fe, 0xffffffff, 0xff}) == 0xaa01ffff);
  REQUIRE(run(MLX5_OPCODE_ATOMIC_MASKED_CS, wide, {~0U, ~0U, 1, 5, 0xf0, 0xf, ~0U, 0}) == 0xf10000000f);
  REQUIRE(narrow[0] == 7);
}

/// Prints where each message has gone.
void scatter(std::uint16_t cqe_size, bool scatters) {
  RawQueues queues(cqe_size, 31, scatters);
  char* const to = queues.memory + 4096;
  for (const std::uint32_t length : {1, 32, 33, 64, 65}) {
    fill(queues.memory, length, length);
    std::memset(to, 0, 100);
    queues.post_receive(to, 100, queues.key);
    queues.post(Entry(MLX5_OPCODE_SEND).data(queues.memory, length, queues.key));
    const mlx5_cqe64& entry = receive_of(queues);
    const bool in_half = (entry.op_own & MLX5_INLINE_SCATTER_32) != 0;
    const bool in_front = (entry.op_own & MLX5_INLINE_SCATTER_64) != 0;
    const void* place = in_half ? &entry : in_front ? &entry - 1 : static_cast<const void*>(to);
    REQUIRE(be32toh(entry.byte_cnt) == length && std::memcmp(place, queues.memory, length) == 0);
    REQUIRE(place == to || is_zero(to, 100));
    std::printf("%s ", in_half ? "cqe32" : in_front ? "cqe64" : "buffer");
  }
}

// Bad entries.

Entry bad_entry(RawQueues& queues) {
  char* const memory = queues.memory;
  const std::uint32_t key = queues.key;
  Entry write(MLX5_OPCODE_RDMA_WRITE);
  if (is("unknown_opcode")) return Entry(0x7f);
  if (is("opcode_of_another_type")) return Entry(MLX5_OPCODE_TSO).words({0, 0, 0, 0});
  if (is("unknown_modifier")) return Entry(MLX5_OPCODE_SEND, 3);
  if (is("size_of_zero")) return write.sized(0);
  if (is("missing_segment")) return write;
  if (is("inline_data_past_the_end")) return write.remote(memory, key).words({MLX5_INLINE_SEG | 0x7fffffff});
  if (is("inline_read")) return Entry(MLX5_OPCODE_RDMA_READ).remote(memory, key).inline_data("data", 4);
  if (is("too_many_segments")) {
    for (write.remote(memory, key); write.units < 24;) write.data(memory, 1, key);
    return write;
  }
  if (is("masked_atomic_of_no_size"))
    return Entry(MLX5_OPCODE_ATOMIC_MASKED_FA).remote(memory, key).words({1, 0}).data(memory, 4, key);
  if (is("short_atomic"))
    return Entry(MLX5_OPCODE_ATOMIC_FA).remote(memory, key).words({0, 1, 0, 0}).data(memory, 4, key);
  if (is("unaligned_atomic"))
    return Entry(MLX5_OPCODE_ATOMIC_FA).remote(memory + 4, key).words({0, 1, 0, 0}).data(memory, 8, key);
  if (is("bad_lkey")) return write.remote(memory, key).data(memory, 8, no_key);
  if (is("bad_local_address")) return write.remote(memory, key).data(nullptr, 8, key);
  if (is("length_of_zero")) return write.remote(memory, key).data(memory, 0, key);  // which means 2 GiB
  if (is("bad_rkey")) return write.remote(memory, no_key).inline_data("data", 4);
  if (is("write_past_the_region"))
    return write.remote(memory + RawQueues::size - 3, key).inline_data("data", 4);
  if (is("copy_with_a_bad_key"))
    return Entry(MLX5_OPCODE_MMO, 1).words({0}).data(memory, 8, key).data(memory + 8, 8, no_key);
  REQUIRE(is("change_of_no_key"));
  return Entry(MLX5_OPCODE_UMR).sized(8);
}

const mlx5_err_cqe& failure(RawQueues& queues, unsigned kind) {
  const auto& entry = reinterpret_cast<const mlx5_err_cqe&>(queues.completion());
  REQUIRE(entry.op_own >> 4 == kind && entry.vendor_err_synd == 0);
  return entry;
}

/// Prints the syndrome. The good entry before it succeeds, and the one behind it is flushed.
void malformed() {
  RawQueues queues;
  queues.connect_to_another_qp();
  queues.store(Entry(MLX5_OPCODE_NOP));
  queues.store(bad_entry(queues));
  const std::uint16_t last = queues.sent;
  queues.post(Entry(MLX5_OPCODE_RDMA_WRITE).remote(queues.memory, queues.key).inline_data("late", 4));
  REQUIRE(mlx5dv_get_cqe_opcode(&queues.completion()) == MLX5_CQE_REQ);
  const mlx5_err_cqe& bad = failure(queues, MLX5_CQE_REQ_ERR);
  const mlx5_err_cqe& flushed = failure(queues, MLX5_CQE_REQ_ERR);
  REQUIRE(be16toh(bad.wqe_counter) == 1 && be16toh(flushed.wqe_counter) == last);
  REQUIRE(flushed.syndrome == MLX5_CQE_SYNDROME_WR_FLUSH_ERR && queues.state() == IBV_QPS_ERR);
  REQUIRE(is_zero(queues.memory, RawQueues::size));
  std::printf("syndrome %#x\n", bad.syndrome);
}

void bad_receive(std::uint32_t length, bool has_key) {
  RawQueues queues;
  fill(queues.memory, 200, 0);
  queues.post_receive(queues.memory + 4096, length, has_key ? queues.key : no_key);
  queues.post(Entry(MLX5_OPCODE_SEND).data(queues.memory, 200, queues.key));
  std::printf("syndrome %#x\n", failure(queues, MLX5_CQE_RESP_ERR).syndrome);
  REQUIRE(is_zero(queues.memory + 4096 + (has_key ? length : 0), 200));
}

// Doorbell records.

void record_within_an_entry() {
  RawQueues queues;
  queues.store(Entry(MLX5_OPCODE_SEND).inline_data(queues.memory, 100));
  RawQueues::ring(queues.rings.dbrec[MLX5_SND_DBR], 1);
  std::printf("syndrome %#x\n", failure(queues, MLX5_CQE_REQ_ERR).syndrome);
}

void wild_record(unsigned word, std::uint32_t count) {
  RawQueues queues;
  queues.run(Entry(MLX5_OPCODE_NOP));
  RawQueues::ring(queues.rings.dbrec[word], count);
  REQUIRE(queues.event() == IBV_EVENT_QP_FATAL && queues.state() == IBV_QPS_ERR);
  queues.close();
}

void wild_srq_record() {
  const RawQueues queues;
  ibv_srq_init_attr options{.attr = {.max_wr = 4, .max_sge = 1}};
  mlx5dv_srq ring{};
  mlx5dv_obj objects{.srq = {ibv_create_srq(queues.pd, &options), &ring}};
  REQUIRE(objects.srq.in != nullptr && mlx5dv_init_obj(&objects, MLX5DV_OBJ_SRQ) == 0);
  RawQueues::ring(*ring.dbrec, 1000);
  REQUIRE(queues.event() == IBV_EVENT_SRQ_ERR && ibv_destroy_srq(objects.srq.in) == 0);
}

void overrun(bool by_record) {
  RawQueues queues(64, 3);
  if (by_record) RawQueues::ring(queues.completion_ring.dbrec[0], 1000);
  for (unsigned count = 0; count < (by_record ? 1 : 5); ++count) queues.post(Entry(MLX5_OPCODE_NOP));
  REQUIRE(queues.event() == IBV_EVENT_CQ_ERR);
  REQUIRE(queues.event() == IBV_EVENT_QP_FATAL);
  for (unsigned count = 0; count < (by_record ? 0 : 4); ++count)
    REQUIRE(be16toh(queues.completion().wqe_counter) == count);
  queues.close();
}

// Commands.

struct Ioctl {
  /// One of the older commands, with room for its response.
  Ioctl(std::uint32_t command, const void* request, std::uint16_t size) {
    attributes[0] = {.attr_id = UVERBS_ATTR_WRITE_CMD, .len = sizeof(std::uint64_t), .data = command};
    attributes[1] = {.attr_id = UVERBS_ATTR_CORE_IN, .len = size, .data = address_of(request)};
    attributes[2] = {.attr_id = UVERBS_ATTR_CORE_OUT, .len = sizeof response, .data = address_of(response)};
    attributes[3] = {.attr_id = UVERBS_ATTR_UHW_IN};
  }

  std::uint16_t length = offsetof(Ioctl, response);
  std::uint16_t object = UVERBS_OBJECT_DEVICE;
  std::uint16_t method = UVERBS_METHOD_INVOKE_WRITE;
  std::uint16_t count = 4;
  std::uint64_t rest_of_header[2]{};
  ib_uverbs_attr attributes[4]{};
  std::uint32_t response[2]{};
};
static_assert(offsetof(Ioctl, attributes) == offsetof(ib_uverbs_ioctl_hdr, attrs));

/// Prints the errno. The context still works afterwards, and has nothing left of the command.
void command() {
  RawQueues queues;
  void* const nothing = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct {
    std::uint64_t response = 0, user_handle = 0;
    std::uint32_t entries = 3, vector = 0;
    std::int32_t channel = -1, reserved = 0;
  } cq;
  struct {
    std::uint64_t buffer, record, entry_size = 64;
  } layout{address_of(queues.memory), address_of(queues.memory + 4096)};
  struct {
    std::uint64_t response, start, length, iova;
    std::uint32_t domain, access;
  } region{0, address_of(queues.memory), 8, address_of(queues.memory), queues.pd->handle, 0};

  Ioctl call(IB_USER_VERBS_CMD_CREATE_CQ, &cq, sizeof cq);
  call.attributes[3].len = sizeof layout;
  call.attributes[3].data = address_of(&layout);
  void* argument = &call;
  if (is("bad_response_pointer") || is("bad_handle") || is("unmapped_region"))
    call = Ioctl(IB_USER_VERBS_CMD_REG_MR, &region, sizeof region);

  if (is("unknown_command")) call.attributes[0].data = 0x7f;
  if (is("unknown_method")) call.object = 0x1fff;
  if (is("bad_header_pointer")) argument = nothing;
  if (is("bad_header_length")) ++call.length;
  if (is("bad_request_pointer")) call.attributes[1].data = address_of(nothing);
  if (is("bad_response_pointer")) call.attributes[2].data = address_of(nothing);
  if (is("missing_attribute")) call.attributes[1].attr_id = 0xfff;
  if (is("bad_handle")) region.domain = 0xbad;
  if (is("unmapped_region")) region.start = region.iova = address_of(nothing);
  if (is("bad_channel")) cq.channel = STDOUT_FILENO;
  if (is("ring_of_odd_size")) cq.entries = 4;
  if (is("unmapped_ring")) layout.buffer = address_of(nothing);
  if (is("unmapped_record")) layout.record = address_of(nothing);
  std::printf("errno %d\n", ioctl(queues.context->cmd_fd, RDMA_VERBS_IOCTL, argument) == 0 ? 0 : errno);
  queues.run(Entry(MLX5_OPCODE_NOP));
  queues.close();
}

// The process.

void write_and_check(RawQueues& queues, const char (&text)[5]) {
  queues.run(Entry(MLX5_OPCODE_RDMA_WRITE).remote(queues.memory, queues.key).inline_data(text, sizeof text));
  REQUIRE(std::strcmp(queues.memory, text) == 0);
}

void forks(bool hides_memory) {
  if (hides_memory) REQUIRE(ibv_fork_init() == 0);
  RawQueues queues;
  write_and_check(queues, "once");
  for (const bool closes : {false, true}) {
    const Child child;
    if (child.is_me()) {
      RawQueues own;
      write_and_check(own, "mine");
      // What is hidden from a child, its libmlx5 cannot touch either.
      if (closes) hides_memory ? REQUIRE(ibv_close_device(queues.context) == 0) : queues.close();
      write_and_check(own, "more");
      std::exit(0);
    }
    REQUIRE(child.status() == 0);
    write_and_check(queues, closes ? "last" : "next");
  }
  queues.close();
}

/// The sends wait for receives that never come.
void leave_busy(RawQueues& queues) {
  write_and_check(queues, "once");
  for (unsigned count = 0; count < 4; ++count) queues.post(Entry(MLX5_OPCODE_SEND));
}

// As after a card's context has ended, the memory of its queues is the program's again.
void close_with_live_objects() {
  RawQueues other;
  RawQueues queues;
  leave_busy(queues);
  REQUIRE(ibv_close_device(queues.context) == 0);
  const std::uintptr_t page = getpagesize();
  for (const void* memory :
       {queues.rings.sq.buf, queues.completion_ring.buf, static_cast<void*>(queues.rings.dbrec)})
    REQUIRE(mprotect(reinterpret_cast<void*>(address_of(memory) / page * page), page, PROT_NONE) == 0);
  for (unsigned count = 0; count < 4; ++count) other.run(Entry(MLX5_OPCODE_NOP));
  _exit(0);  // those pages may have a part of the heap
}

}  // namespace

int main(int argc, char** argv) {
  REQUIRE(argc == 3);
  alarm(60);
  scene = argv[1];
  const char* const variant = argv[2];
  if (is("entry") || is("command")) {
    const auto play = is("entry") ? malformed : command;
    scene = variant;
    play();
    return 0;
  }
  const auto number = static_cast<std::uint32_t>(std::strtoul(variant, nullptr, 0));
  const struct {
    const char* name;
    void (*play)(std::uint32_t);
  } scenes[] = {
      {"transfers", [](std::uint32_t) { transfers(); }},
      {"wrapping", [](std::uint32_t) { wrapping(); }},
      {"masked_atomics", [](std::uint32_t) { masked_atomics(); }},
      {"scatter", [](std::uint32_t size) { scatter(size, true); }},
      {"no_scatter", [](std::uint32_t size) { scatter(size, false); }},
      {"short_receive", [](std::uint32_t length) { bad_receive(length, true); }},
      {"receive_with_a_bad_key", [](std::uint32_t length) { bad_receive(length, false); }},
      {"record_within_an_entry", [](std::uint32_t) { record_within_an_entry(); }},
      {"send_record", [](std::uint32_t count) { wild_record(MLX5_SND_DBR, count); }},
      {"receive_record", [](std::uint32_t count) { wild_record(MLX5_RCV_DBR, count); }},
      {"srq_record", [](std::uint32_t) { wild_srq_record(); }},
      {"cq_record", [](std::uint32_t) { overrun(true); }},
      {"overrun", [](std::uint32_t) { overrun(false); }},
      {"fork", [](std::uint32_t hides) { forks(hides != 0); }},
      {"close", [](std::uint32_t) { close_with_live_objects(); }},
      {"exit", [](std::uint32_t) { leave_busy(*new RawQueues); }},
  };
  for (const auto& [name, play] : scenes) {
    if (!is(name)) continue;
    play(number);
    return 0;
  }
  return 2;
}
