// 8-byte sends from threads that each have their own QP and CQ. Prints the microseconds for one
// message, of all threads together.
//
//   bench-threads local|remote|stream THREADS COUNT
//
// With `local`, each thread also receives its messages. Otherwise one thread of another process receives
// all. Only with `stream` does a thread post a send before the last has completed.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <deque>
#include <map>
#include <string>
#include <thread>
#include <verbsmith/verbsmith.hpp>

#include "pin.hpp"

namespace vs = verbsmith;

namespace {

constexpr long depth = 256;
constexpr long signal_interval = 32;
constexpr std::uint32_t size = 8;

struct Lane {
  Lane(const vs::ProtectionDomain& pd, const vs::CompletionQueue& queue)
      : cq(queue),
        qp(pd.create_qp(
            {.send_cq = cq, .recv_cq = cq, .capacity = {.max_send_wr = depth, .max_recv_wr = depth}})),
        memory(pd.allocate(2 * size)),
        outbox(memory.slice(0, size)),
        inbox(memory.slice(size)) {}

  vs::CompletionQueue cq;
  vs::QueuePair qp;
  vs::MemoryRegion memory;
  vs::Slice outbox;
  vs::Slice inbox;
};

void send_to_itself(const Lane& lane, long count) {
  for (long sent = 0; sent < count; ++sent) {
    lane.qp.post_recv(lane.inbox);
    lane.qp.post_send(lane.outbox);
    for (int outstanding = 2; outstanding > 0;) {
      for (const auto& completion : lane.cq.poll()) outstanding -= completion.check().ok() ? 1 : 0;
    }
  }
}

void send_one_by_one(const Lane& lane, long count) {
  for (long sent = 0; sent < count; ++sent) {
    lane.qp.post_send(lane.outbox);
    std::optional<vs::Completion> completion;
    while (!completion) completion = lane.cq.poll_one();
    completion->check();
  }
}

void send_stream(const Lane& lane, long count) {
  for (long sent = 0, completed = 0; completed + signal_interval <= count;) {
    if (sent < count && sent - completed < depth) {
      const bool signals = ++sent % signal_interval == 0;
      lane.qp.post_send(lane.outbox, {.flags = signals ? vs::SendFlags::signaled : vs::SendFlags::none});
    } else if (const auto completion = lane.cq.poll_one()) {
      completion->check();
      completed += signal_interval;
    }
  }
}

vs::QpAddress exchange(int socket, vs::QpAddress address) {
  require(::write(socket, &address, sizeof address) == sizeof address, "write to the peer");
  require(::read(socket, &address, sizeof address) == sizeof address, "read from the peer");
  return address;
}

void receive_all(int socket, int threads, long count) {
  const vs::ProtectionDomain pd = vs::Context::open().create_pd();
  const vs::CompletionQueue cq = pd.context().create_cq({.entries = static_cast<int>(threads * depth)});
  std::deque<Lane> lanes;
  for (int index = 0; index < threads; ++index) {
    const Lane& lane = lanes.emplace_back(pd, cq);
    lane.qp.connect(exchange(socket, lane.qp.address()));
    for (long slot = 0; slot < depth; ++slot) lane.qp.post_recv(lane.inbox, index);
  }
  exchange(socket, {});
  for (long left = threads * count; left > 0;) {
    for (const auto& completion : cq.poll()) {
      const Lane& lane = lanes[completion.check().id()];
      lane.qp.post_recv(lane.inbox, completion.id());
      --left;
    }
  }
  exchange(socket, {});
}

/// `socket` leads to the receiver, or is -1.
double measure(int socket, void (*send)(const Lane&, long), int threads, long count) {
  const vs::ProtectionDomain pd = vs::Context::open().create_pd();
  std::deque<Lane> lanes;
  for (int index = 0; index < threads; ++index) {
    const Lane& lane = lanes.emplace_back(pd, pd.context().create_cq());
    lane.qp.connect(socket < 0 ? lane.qp.address() : exchange(socket, lane.qp.address()));
  }
  if (socket >= 0) exchange(socket, {});

  const auto start = std::chrono::steady_clock::now();
  {
    std::deque<std::jthread> senders;
    for (const Lane& lane : lanes) senders.emplace_back(send, std::cref(lane), count);
  }
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  if (socket >= 0) exchange(socket, {});
  return time.count() / static_cast<double>(threads * count);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 4) throw std::invalid_argument("usage: bench-threads local|remote|stream THREADS COUNT");
  const int threads = std::stoi(arguments[2]);
  const long messages = std::stol(arguments[3]);
  std::array<int, 2> sockets{-1, -1};
  const std::map<std::string, void (*)(const Lane&, long)> senders{
      {"local", send_to_itself}, {"remote", send_one_by_one}, {"stream", send_stream}};
  const auto send = senders.at(arguments[1]);
  if (send != send_to_itself) {
    require(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) == 0, "make a socket pair");
    if (::fork() == 0) {
      ::close(sockets[0]);
      receive_all(sockets[1], threads, messages);
      return 0;
    }
    ::close(sockets[1]);
  }
  std::printf("%g\n", measure(sockets[0], send, threads, messages));
  ::wait(nullptr);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
