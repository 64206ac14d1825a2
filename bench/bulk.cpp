// The C++ rows of the part `bulk`: scattered blocks on the raw verbs, and round trips.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>
#include <verbsmith/verbsmith.hpp>

#include "pin.hpp"

namespace vs = verbsmith;
using namespace std::chrono_literals;

namespace {

constexpr const char* usage = R"(usage: bench-bulk TEST SIZE COUNT [CPU CPU]
Prints the median of COUNT times, in microseconds:
  write, read              2,048 scattered blocks of SIZE bytes and a notice, with chains of raw verbs
  polled, blocking, peer   a round trip of SIZE bytes: by poll_one, by wait, or by Peer's send and recv
)";

constexpr const char* host = "127.0.0.1";
constexpr auto patience = 60s;
constexpr std::size_t blocks = 2048;
constexpr std::size_t chain_length = 32;
constexpr std::size_t chains_in_flight = 8;

struct Job {
  std::string test;
  std::size_t size = 0;
  long count = 0;
  bool leads = false;
  /// The follower listens, and tells its port through this.
  int pipe = -1;

  template <typename Listening>
  auto accept(const Listening& listening) const {
    const std::uint16_t port = listening.port();
    require(::write(pipe, &port, sizeof port) == sizeof port, "tell the port");
    return listening.accept(patience);
  }
  [[nodiscard]] std::uint16_t port() const {
    std::uint16_t port = 0;
    require(::read(pipe, &port, sizeof port) == sizeof port, "learn the port");
    return port;
  }
  [[nodiscard]] vs::Connection connect() const {
    const vs::ConnectionOptions options{
        .qp = {.capacity = {.max_send_wr = chain_length * chains_in_flight + 2}}};
    return leads ? vs::Connection::connect(host, port(), options, patience)
                 : accept(vs::Listener::bind(host, 0, options));
  }

  /// A tenth as many steps run first, and at least one.
  template <typename Step>
  double median(Step step) const {
    std::vector<std::chrono::duration<double, std::micro>> times;
    for (long round = -count / 10 - 1; round < count; ++round) {
      const auto start = std::chrono::steady_clock::now();
      step();
      if (round >= 0) times.emplace_back(std::chrono::steady_clock::now() - start);
    }
    std::ranges::sort(times);
    return times[times.size() / 2].count();
  }
};

void expect_right(bool holds) {
  if (!holds) throw std::runtime_error("the data is wrong");
}

void poll_for(const vs::CompletionQueue& cq) {
  std::optional<vs::Completion> completion;
  while (!(completion = cq.poll_one())) {
  }
  completion->check();
}

std::vector<std::size_t> shuffled(unsigned seed) {
  std::vector<std::size_t> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(seed));
  return order;
}

double scattered_blocks(const Job& job) {
  const bool writes = job.test == "write";
  const vs::Connection link = job.connect();
  const vs::MemoryRegion pool = link.pd().allocate(
      blocks * job.size, vs::Access::local_write | vs::Access::remote_write | vs::Access::remote_read);
  const vs::MemoryRegion note = link.pd().allocate(sizeof(vs::RemoteSlice));
  const std::vector<std::size_t> here = shuffled(job.leads ? 1 : 2);
  const std::vector<std::size_t> there = shuffled(job.leads ? 2 : 1);
  const bool is_source = job.leads == writes;
  const auto block_of = [&](std::size_t row) { return pool.bytes().subspan(here[row] * job.size, job.size); };
  const auto filler_of = [](std::size_t row) { return std::byte(1 + row % 251); };
  for (std::size_t row = 0; row < blocks; ++row)
    std::ranges::fill(block_of(row), is_source ? filler_of(row) : std::byte{});

  vs::RemoteSlice remote = pool.remote();
  link.qp().post_recv(note.slice());
  if (!job.leads) {
    std::memcpy(note.bytes().data(), &remote, sizeof remote);
    link.qp().post_send(note.slice());
    link.wait_send(patience);
  } else {
    link.wait_recv(patience);
    std::memcpy(&remote, note.bytes().data(), sizeof remote);
  }

  std::array<ibv_sge, chain_length> entries{};
  std::array<ibv_send_wr, chain_length> chain{};
  const vs::CompletionQueue cq = link.qp().send_cq();
  const double time = job.median([&] {
    if (!job.leads) {
      link.wait_recv(patience);
      return link.qp().post_recv({});
    }
    for (std::size_t first = 0; first < blocks; first += chain_length) {
      if (first >= chains_in_flight * chain_length) poll_for(cq);
      for (std::size_t index = 0; index < chain_length; ++index) {
        const bool is_last = index + 1 == chain_length;
        entries[index] = pool.slice(here[first + index] * job.size, job.size).native();
        chain[index] = {.next = is_last ? nullptr : &chain[index + 1],
                        .sg_list = &entries[index],
                        .num_sge = 1,
                        .opcode = writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                        .send_flags = is_last ? unsigned{IBV_SEND_SIGNALED} : 0U,
                        .wr = {.rdma = {remote.address + there[first + index] * job.size, remote.rkey}}};
      }
      link.qp().post(chain.front());
    }
    for (std::size_t left = chains_in_flight; left > 0; --left) poll_for(cq);
    link.qp().post_send({});
    poll_for(cq);
  });
  for (std::size_t row = 0; row < blocks; ++row) {
    expect_right(std::ranges::count(block_of(row), filler_of(row)) == std::ssize(block_of(row)));
  }
  return time;
}

double verbs_round_trip(const Job& job) {
  const vs::Connection link = job.connect();
  const vs::QueuePair& qp = link.qp();
  const vs::MemoryRegion out = link.pd().allocate(job.size);
  const vs::MemoryRegion in = link.pd().allocate(job.size);
  const vs::CompletionQueue send_cq = qp.send_cq();
  const vs::CompletionQueue recv_cq = qp.recv_cq();
  const auto await = [polls = job.test == "polled"](const vs::CompletionQueue& cq) {
    polls ? poll_for(cq) : static_cast<void>(cq.wait(patience).check());
  };
  std::uint8_t stamp = 0;
  bool is_sending = false;
  qp.post_recv(in.slice());
  const auto send = [&] {
    if (std::exchange(is_sending, true)) await(send_cq);
    out.bytes().back() = std::byte{stamp};
    qp.post_send(out.slice());
  };
  const double time = job.median([&] {
    ++stamp;
    if (job.leads) send();
    await(recv_cq);
    expect_right(in.bytes().back() == std::byte{stamp});
    qp.post_recv(in.slice());
    if (!job.leads) send();
  });
  await(send_cq);
  return time;
}

double peer_round_trip(const Job& job) {
  const vs::Peer peer = job.leads ? vs::connect(host, job.port(), patience) : job.accept(vs::listen(host, 0));
  std::vector<std::uint8_t> out(job.size);
  std::vector<std::uint8_t> in(job.size);
  return job.median([&] {
    ++out.back();
    if (job.leads) peer.send(out, patience);
    expect_right(peer.recv_into(in, patience) == job.size && in.back() == out.back());
    if (!job.leads) peer.send(out, patience);
  });
}

}  // namespace

int main(int argc, char** argv) try {
  Job job;
  if (argc == 4 || argc == 6) job = {argv[1], std::stoul(argv[2]), std::stol(argv[3])};
  const auto run = job.test == "write" || job.test == "read"        ? scattered_blocks
                   : job.test == "polled" || job.test == "blocking" ? verbs_round_trip
                   : job.test == "peer"                             ? peer_round_trip
                                                                    : nullptr;
  if (run == nullptr || job.size == 0 || job.count <= 0) {
    std::fputs(usage, stderr);
    return 2;
  }

  std::array<int, 2> pipe{};
  require(::pipe(pipe.data()) == 0, "make a pipe");
  const pid_t child = ::fork();
  require(child >= 0, "fork");
  job.leads = child != 0;
  if (!job.leads) ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  job.pipe = pipe[job.leads ? 0 : 1];
  ::close(pipe[job.leads ? 1 : 0]);
  if (argc == 6) pin(std::stoi(argv[job.leads ? 4 : 5]));

  const double result = run(job);
  if (!job.leads) return 0;
  int status = 1;
  ::waitpid(child, &status, 0);
  std::printf("%.3f\n", result);
  return status == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench-bulk: %s\n", error.what());
  return 1;
}
