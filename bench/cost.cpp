// The same loop of posting and polling through the library and in C, whose instructions cost.py counts.
// A round is a receive, a send of 8 bytes, and both completions, on a QP that is connected to itself.
#include <cstdio>
#include <cstdlib>

#include "verbsmith/verbsmith.hpp"

namespace vs = verbsmith;

namespace {

constexpr std::uint64_t rounds = 200;
constexpr int calls = 200;
constexpr std::uint32_t message_size = 8;

struct Loopback {
  Loopback(const vs::CompletionQueue& cq, vs::Operations operations)
      : qp(cq.context().create_pd().create_qp({.send_cq = cq, .recv_cq = cq, .operations = operations})),
        memory(qp.pd().allocate(2 * message_size)),
        outbox(memory.slice(0, message_size)),
        inbox(memory.slice(message_size)) {
    qp.connect(qp.address());
  }

  vs::QueuePair qp;
  vs::MemoryRegion memory;
  vs::Slice outbox;
  vs::Slice inbox;
};

void post_recv_in_c(ibv_qp* qp, ibv_sge* inbox, std::uint64_t id) {
  ibv_recv_wr request{id, nullptr, inbox, 1};
  ibv_recv_wr* refused;
  if (ibv_post_recv(qp, &request, &refused) != 0) std::abort();
}

}  // namespace

// Each returns the number of bytes received.
extern "C" {

[[gnu::noinline]] std::uint64_t loop_plain_c(ibv_qp* qp, ibv_sge outbox, ibv_sge inbox) {
  ibv_cq* cq = qp->send_cq;
  std::uint64_t bytes = 0;
  // Built once, as a careful C program does.
  ibv_send_wr request{
      .sg_list = &outbox, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  for (std::uint64_t id = 0; id < rounds; ++id) {
    post_recv_in_c(qp, &inbox, id);
    request.wr_id = id;
    ibv_send_wr* refused;
    if (ibv_post_send(qp, &request, &refused) != 0) std::abort();
    for (int outstanding = 2; outstanding > 0;) {
      ibv_wc entries[vs::Completions::capacity];
      const int count = ibv_poll_cq(cq, vs::Completions::capacity, entries);
      if (count < 0) std::abort();
      for (int index = 0; index < count; ++index, --outstanding) {
        if (entries[index].status != IBV_WC_SUCCESS) std::abort();
        if (entries[index].opcode == IBV_WC_RECV) bytes += entries[index].byte_len;
      }
    }
  }
  return bytes;
}

[[gnu::noinline]] std::uint64_t loop_plain_cpp(const vs::QueuePair& qp, const vs::CompletionQueue& cq,
                                               vs::Slice outbox, vs::Slice inbox) {
  std::uint64_t bytes = 0;
  for (std::uint64_t id = 0; id < rounds; ++id) {
    qp.post_recv(inbox, id);
    qp.post_send(outbox, {.id = id});
    for (int outstanding = 2; outstanding > 0;) {
      for (const auto& completion : cq.poll()) {
        if (completion.check().opcode() == vs::CompletionOpcode::recv) bytes += completion.byte_len();
        --outstanding;
      }
    }
  }
  return bytes;
}

[[gnu::noinline]] std::uint64_t loop_extended_c(ibv_qp_ex* qp, ibv_cq_ex* cq, ibv_sge outbox, ibv_sge inbox) {
  std::uint64_t bytes = 0;
  for (std::uint64_t id = 0; id < rounds; ++id) {
    post_recv_in_c(&qp->qp_base, &inbox, id);
    ibv_wr_start(qp);
    qp->wr_id = id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send(qp);
    ibv_wr_set_sge(qp, outbox.lkey, outbox.addr, outbox.length);
    if (ibv_wr_complete(qp) != 0) std::abort();
    for (int outstanding = 2; outstanding > 0;) {
      ibv_poll_cq_attr attributes{};
      int result = ibv_start_poll(cq, &attributes);
      if (result == ENOENT) continue;
      for (; result == 0; result = ibv_next_poll(cq), --outstanding) {
        if (cq->status != IBV_WC_SUCCESS) std::abort();
        if (ibv_wc_read_opcode(cq) == IBV_WC_RECV) bytes += ibv_wc_read_byte_len(cq);
      }
      if (result != ENOENT) std::abort();
      ibv_end_poll(cq);
    }
  }
  return bytes;
}

[[gnu::noinline]] std::uint64_t loop_extended_cpp(const vs::QueuePair& qp,
                                                  const vs::ExtendedCompletionQueue& cq, vs::Slice outbox,
                                                  vs::Slice inbox) {
  std::uint64_t bytes = 0;
  for (std::uint64_t id = 0; id < rounds; ++id) {
    qp.post_recv(inbox, id);
    auto batch = qp.batch();
    batch.send(outbox).signaled(id);
    batch.submit();
    for (int outstanding = 2; outstanding > 0;) {
      for (const auto completion : cq.poll()) {
        if (completion.check().opcode() == vs::CompletionOpcode::recv) bytes += completion.byte_len();
        --outstanding;
      }
    }
  }
  return bytes;
}
}

int main() {
  const vs::Context context = vs::Context::open();
  const vs::CompletionQueue plain_cq = context.create_cq();
  const vs::ExtendedCompletionQueue extended_cq = context.create_extended_cq();
  const Loopback plain(plain_cq, vs::Operations::none);
  const Loopback extended(extended_cq, vs::Operations::send);
  for (int call = 0; call < calls; ++call) {
    for (const std::uint64_t bytes :
         {loop_plain_c(plain.qp.native(), plain.outbox.native(), plain.inbox.native()),
          loop_plain_cpp(plain.qp, plain_cq, plain.outbox, plain.inbox),
          loop_extended_c(extended.qp.native_ex(), extended_cq.native_ex(), extended.outbox.native(),
                          extended.inbox.native()),
          loop_extended_cpp(extended.qp, extended_cq, extended.outbox, extended.inbox)}) {
      if (bytes == rounds * message_size) continue;
      std::fputs("a loop lost messages\n", stderr);
      return 1;
    }
  }
  std::printf("%d\n", static_cast<int>(rounds));
}
