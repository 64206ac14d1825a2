// The same posts and polls in C and through the library, whose instructions cost.py counts. Each QP is
// connected to itself. A loop calls getppid after each of its runs, and callgrind then writes its counts.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <verbsmith/mlx5/direct.hpp>
#include <verbsmith/mlx5/expose.hpp>
#include <verbsmith/verbsmith.hpp>

namespace vs = verbsmith;
namespace mlx5 = verbsmith::mlx5;

namespace {

constexpr std::uint64_t rounds = 200;
constexpr int runs = 10;
constexpr std::uint32_t message_size = 8;

/// What a loop polls, and where its data lies.
struct Queue {
  Queue(const vs::ProtectionDomain& pd, const vs::CompletionQueue& cq)
      : cq(cq),
        memory(pd.allocate(2 * message_size, vs::Access::local_write | vs::Access::remote_write)),
        outbox(memory.slice(0, message_size)),
        inbox(memory.slice(message_size)),
        remote(memory.remote().slice(message_size)) {
    if (vs::driver_name() != "soft") ring = mlx5::expose(cq);
  }

  [[nodiscard]] vs::QueuePair connected_qp(vs::Operations operations = vs::Operations::none) const {
    vs::QueuePair qp = memory.pd().create_qp({.send_cq = cq, .recv_cq = cq, .operations = operations});
    qp.connect(qp.address());
    return qp;
  }

  vs::CompletionQueue cq;
  vs::MemoryRegion memory;
  vs::Slice outbox, inbox;
  vs::RemoteSlice remote;
  mlx5dv_cq ring{};
  std::uint32_t written = 0;
};

void require(bool condition) {
  if (!condition) std::abort();
}

}  // namespace

/// Waits until the card has written `count` more entries, so that each poll finds them. It is not counted.
extern "C" [[gnu::noinline]] void await_card(Queue& queue, std::uint32_t count) {
  if (queue.ring.buf == nullptr) return;
  const std::uint32_t last = (queue.written += count) - 1;
  const volatile auto& entry = static_cast<mlx5_cqe64*>(queue.ring.buf)[last % queue.ring.cqe_cnt];
  while (entry.op_own >> 4 == MLX5_CQE_INVALID || (entry.op_own & 1U) != last / queue.ring.cqe_cnt % 2)
    std::this_thread::yield();
}

namespace {

/// `round` posts, awaits the card and polls. It returns how many of its `completions` it found.
template <typename Round>
// NOLINTNEXTLINE(performance-unnecessary-value-param): so that its captures can stay in registers
[[gnu::noinline, gnu::flatten]] void count(const char* name, std::uint64_t completions, Round round) {
  for (int run = 0; run < runs; ++run) {
    std::uint64_t found = 0;
    for (std::uint64_t id = 0; id < rounds; ++id) found += round(id);
    ::getppid();
    require(found == rounds * completions);
  }
  std::printf("%s %d %d\n", name, runs, static_cast<int>(rounds));
}

[[gnu::always_inline]] inline int poll_in_c(ibv_cq* cq, std::uint64_t id, int wanted) {
  ibv_wc entries[2];
  const int found = ibv_poll_cq(cq, wanted, entries);
  for (int index = 0; index < found; ++index)
    require(entries[index].status == IBV_WC_SUCCESS && entries[index].wr_id == id);
  return found;
}

[[gnu::always_inline]] inline int poll_in_cpp(const auto& cq, std::uint64_t id, int wanted) {
  vs::Completion buffer[2];
  const std::span found = cq.poll(std::span(buffer, wanted));
  for (const vs::Completion& completion : found) require(completion.check().id() == id);
  return static_cast<int>(found.size());
}

[[gnu::always_inline]] inline void post_recv_in_c(ibv_qp* qp, ibv_sge* inbox, std::uint64_t id) {
  ibv_recv_wr request{id, nullptr, inbox, 1};
  ibv_recv_wr* refused;
  require(ibv_post_recv(qp, &request, &refused) == 0);
}

/// Its requests are built once, as in a careful C program.
void count_plain_c(Queue& queue, ibv_qp* qp) {
  ibv_sge outbox = queue.outbox.native();
  ibv_sge inbox = queue.inbox.native();
  ibv_send_wr request{
      .sg_list = &outbox, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  request.wr.rdma = {queue.remote.address, queue.remote.rkey};
  const auto post_and_poll = [&](std::uint64_t id, int completions) {
    request.wr_id = id;
    ibv_send_wr* refused;
    require(ibv_post_send(qp, &request, &refused) == 0);
    await_card(queue, completions);
    return poll_in_c(qp->send_cq, id, completions);
  };
  count("write/c", 1, [&](std::uint64_t id) { return post_and_poll(id, 1); });
  request.opcode = IBV_WR_SEND;
  count("send/c", 2, [&](std::uint64_t id) {
    post_recv_in_c(qp, &inbox, id);
    return post_and_poll(id, 2);
  });
}

/// For a QueuePair or a DirectQp.
void count_plain_cpp(Queue& queue, const auto& qp, const auto& cq, const char* write, const char* send) {
  count(write, 1, [&](std::uint64_t id) {
    qp.post_write(queue.outbox, queue.remote, {.id = id});
    await_card(queue, 1);
    return poll_in_cpp(cq, id, 1);
  });
  count(send, 2, [&](std::uint64_t id) {
    qp.post_recv(queue.inbox, id);
    qp.post_send(queue.outbox, {.id = id});
    await_card(queue, 2);
    return poll_in_cpp(cq, id, 2);
  });
}

void count_extended(const vs::ProtectionDomain& pd) {
  const vs::ExtendedCompletionQueue cq = pd.context().create_extended_cq();
  Queue queue(pd, cq);
  const vs::QueuePair qp = queue.connected_qp(vs::Operations::send);
  ibv_sge inbox = queue.inbox.native();
  count("extended/c", 2, [&, builder = qp.native_ex(), reader = cq.native_ex()](std::uint64_t id) {
    post_recv_in_c(&builder->qp_base, &inbox, id);
    ibv_wr_start(builder);
    builder->wr_id = id;
    builder->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send(builder);
    ibv_wr_set_sge(builder, queue.outbox.lkey(), queue.outbox.address(), message_size);
    require(ibv_wr_complete(builder) == 0);
    await_card(queue, 2);
    ibv_poll_cq_attr attributes{};
    int found = 0;
    int result = ibv_start_poll(reader, &attributes);
    for (; result == 0; result = ibv_next_poll(reader), ++found)
      require(reader->status == IBV_WC_SUCCESS && reader->wr_id == id);
    require(result == ENOENT);
    ibv_end_poll(reader);
    return found;
  });
  count("extended/cpp", 2, [&](std::uint64_t id) {
    qp.post_recv(queue.inbox, id);
    auto batch = qp.batch();
    batch.send(queue.outbox).signaled(id);
    batch.submit();
    await_card(queue, 2);
    int found = 0;
    for (const auto completion : cq.poll()) found += completion.check().id() == id ? 1 : 0;
    return found;
  });
}

void count_dc(const vs::ProtectionDomain& pd) {
  const mlx5::DcTarget target = mlx5::create_dc_target(pd);
  const mlx5::DcRoute route(pd, target.address());
  Queue queue(pd, pd.context().create_cq());
  const mlx5::DcInitiator initiator = mlx5::create_dc_initiator(pd, {.cq = queue.cq});
  ibv_qp_ex* builder = initiator.native_ex();
  mlx5dv_qp_ex* own_builder = mlx5dv_qp_ex_from_ibv_qp_ex(builder);
  count("dc/c", 1, [&, to = route.stream(0)](std::uint64_t id) {
    ibv_wr_start(builder);
    builder->wr_id = id;
    builder->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(builder, queue.remote.rkey, queue.remote.address);
    mlx5dv_wr_set_dc_addr(own_builder, to.route, to.target, to.key);
    ibv_wr_set_sge(builder, queue.outbox.lkey(), queue.outbox.address(), message_size);
    require(ibv_wr_complete(builder) == 0);
    await_card(queue, 1);
    return poll_in_c(builder->qp_base.send_cq, id, 1);
  });
  count("dc/cpp", 1, [&](std::uint64_t id) {
    auto batch = initiator.batch();
    batch.write(queue.outbox, queue.remote).to(route).signaled(id);
    batch.submit();
    await_card(queue, 1);
    return poll_in_cpp(queue.cq, id, 1);
  });

  const mlx5::DirectCq cq = mlx5::create_direct_cq(pd.context());
  Queue own(pd, cq);
  const mlx5::DirectQp direct(mlx5::create_dc_initiator(pd, {.cq = cq}));
  count("dc/direct", 1, [&, to = mlx5::DirectRoute(route)](std::uint64_t id) {
    direct.post_write(to, own.outbox, own.remote, {.id = id});
    await_card(own, 1);
    return poll_in_cpp(cq, id, 1);
  });
}

}  // namespace

int main() try {
  const vs::ProtectionDomain pd = vs::Context::open().create_pd();
  Queue plain(pd, pd.context().create_cq());
  const vs::QueuePair qp = plain.connected_qp();
  count_plain_c(plain, qp.native());
  count_plain_cpp(plain, qp, plain.cq, "write/cpp", "send/cpp");
  count_extended(pd);
  if (vs::driver_name() == "soft") return 0;

  const mlx5::DirectCq cq = mlx5::create_direct_cq(pd.context());
  Queue own(pd, cq);
  count_plain_cpp(own, mlx5::DirectQp(own.connected_qp()), cq, "write/direct", "send/direct");
  count_dc(pd);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench-cost: %s\n", error.what());
  return 1;
}
