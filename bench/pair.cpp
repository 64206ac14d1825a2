// Measures an RC connection between two pinned processes that poll, and prints one number.

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <tuple>
#include <vector>
#include <verbsmith/verbsmith.hpp>

#include "container.hpp"
#include "pin.hpp"

namespace vs = verbsmith;
using namespace std::chrono_literals;

namespace {

constexpr const char* usage = R"(usage: bench-pair TEST SIZE COUNT CPU CPU [FOLDER]
Prints the microseconds for one of COUNT messages of SIZE bytes:
  latency            a send, as half of a round trip
  write-latency      a write, as half of a round trip between sides that poll and watch their memory
  send, write, read  one of a stream
  late               from posting a receive until a send that was waiting for it completes
  lone-write, lone-read
                     one after a pause, until it completes, to a side that never calls in
Or the percent of a core that both sides use in COUNT milliseconds with no traffic:
  idle
With a FOLDER for their fabric, the two sides run in containers.
)";

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

constexpr std::uint32_t inline_limit = 64;
constexpr long depth = 256;
constexpr long signal_interval = 32;

void await(const vs::CompletionQueue& cq) {
  for (;;) {
    if (const auto completion = cq.poll_one()) return static_cast<void>(completion->check());
  }
}

/// One end. Data leaves from its outbox and arrives in its inbox.
struct Side {
  Side(int socket, bool leads, std::size_t size) : socket(socket), leads(leads), size(size) {
    std::ranges::fill(outbox.bytes(), std::byte{1});
    qp.connect(exchange(qp.address()));
    peer_inbox = exchange(inbox.remote());
    peer_outbox = exchange(outbox.remote());
  }

  /// Gives the peer a value, and returns the peer's.
  template <typename Value>
  Value exchange(Value value) const {
    require(::write(socket, &value, sizeof value) == sizeof value, "write to the peer");
    if (::read(socket, &value, sizeof value) != sizeof value) throw std::runtime_error("the peer has ended");
    return value;
  }

  void fill_receive_queue() const {
    for (long count = 0; count < depth; ++count) qp.post_recv(landing);
    exchange(true);
  }

  void send(std::size_t length) {
    const auto placement = length <= inline_limit ? vs::SendFlags::inline_data : vs::SendFlags::none;
    qp.post_send(outbox.slice(0, length), {.flags = reserve() | placement});
  }

  void receive() const {
    await(recv_cq);
    qp.post_recv(landing);
  }

  void round_trip(std::size_t length) {
    if (leads) send(length);
    receive();
    if (!leads) send(length);
  }

  /// Makes room in the send queue, and says whether the next request is one of the signaled ones.
  vs::SendFlags reserve() {
    if (outstanding == depth) {
      await(send_cq);
      outstanding -= signal_interval;
    }
    return ++outstanding % signal_interval == 0 ? vs::SendFlags::signaled : vs::SendFlags::none;
  }

  void retire(const vs::Completion& completion) {
    completion.check();
    outstanding -= signal_interval;
  }

  void check_inbox() const {
    if (!std::ranges::equal(inbox.bytes(), outbox.bytes()))
      throw std::runtime_error("the data did not arrive");
  }

  int socket;
  bool leads;
  std::size_t size;
  vs::ProtectionDomain pd = vs::Context::open().create_pd();
  vs::MemoryRegion outbox = pd.allocate(size, vs::Access::remote_read);
  vs::MemoryRegion inbox = pd.allocate(size, vs::Access::local_write | vs::Access::remote_write);
  vs::MemoryRegion spare = pd.allocate(1);
  vs::QueuePair qp = pd.create_qp(
      {.capacity = {.max_send_wr = depth, .max_recv_wr = depth, .max_inline_data = inline_limit}});
  vs::CompletionQueue send_cq = qp.send_cq();
  vs::CompletionQueue recv_cq = qp.recv_cq();
  vs::Slice landing = inbox.slice();  ///< of each receive
  vs::RemoteSlice peer_inbox;
  vs::RemoteSlice peer_outbox;
  long outstanding = 0;
};

/// The mean time of a step. A round trip at the end shows that all have arrived. A tenth as many steps run
/// first, to warm the caches.
template <typename Step>
double microseconds_each(Side& side, long count, Step step) {
  side.fill_receive_queue();
  const auto run = [&](long steps) {
    const auto start = Clock::now();
    for (long done = 0; done < steps; ++done) step();
    side.round_trip(0);
    return Microseconds(Clock::now() - start).count();
  };
  run(count / 10);
  return run(count) / count;
}

double latency(Side& side, long count) {
  const double time = microseconds_each(side, count, [&] { side.round_trip(side.size); });
  side.check_inbox();
  return time / 2;
}

double write_latency(Side& side, long count) {
  const std::atomic_ref arrived(side.inbox.bytes().back());
  std::byte& turn = side.outbox.bytes().back();
  const auto write = [&] {
    side.qp.post_write(side.outbox.slice(), side.peer_inbox,
                       {.flags = side.reserve() | vs::SendFlags::inline_data});
  };
  const double time = microseconds_each(side, count, [&] {
    turn = static_cast<std::byte>(std::to_integer<int>(turn) + 1);
    if (side.leads) write();
    while (arrived.load(std::memory_order_acquire) != turn) {
      if (const auto completion = side.send_cq.poll_one()) side.retire(*completion);
    }
    if (!side.leads) write();
  });
  side.check_inbox();
  return time / 2;
}

double stream_sends(Side& side, long count) {
  const double time =
      microseconds_each(side, count, [&] { side.leads ? side.send(side.size) : side.receive(); });
  if (!side.leads) side.check_inbox();
  return time;
}

double stream_writes(Side& side, long count) {
  const double time = microseconds_each(side, count, [&] {
    if (side.leads) side.qp.post_write(side.outbox.slice(), side.peer_inbox, {.flags = side.reserve()});
  });
  if (!side.leads) side.check_inbox();
  return time;
}

double stream_reads(Side& side, long count) {
  side.landing = side.spare.slice();  // a receive must not overlap a read in flight
  const double time = microseconds_each(side, count, [&] {
    if (side.leads) side.qp.post_read(side.inbox.slice(), side.peer_outbox, {.flags = side.reserve()});
  });
  if (side.leads) side.check_inbox();
  return time;
}

double median(std::vector<Microseconds>& times) {
  std::ranges::sort(times);
  return times[times.size() / 2].count();
}

double late_receive(Side& side, long count) {
  side.exchange(true);
  std::vector<Microseconds> times(count);
  for (auto& time : times) {
    if (!side.leads) {
      side.qp.post_send(side.outbox.slice());
      await(side.send_cq);
      continue;
    }
    // Meanwhile the send arrives, and is turned away.
    for (const auto end = Clock::now() + 200us; Clock::now() < end;) {
      if (side.recv_cq.poll_one()) throw std::runtime_error("a send completed with no receive");
    }
    const auto start = Clock::now();
    side.qp.post_recv(side.inbox.slice());
    await(side.recv_cq);
    time = Clock::now() - start;
  }
  return median(times);
}

template <bool reads>
double lone(Side& side, long count) {
  side.exchange(true);
  if (!side.leads) return 0;
  std::vector<Microseconds> times(count);
  for (auto& time : times) {
    // Long enough for the other side's helper to fall asleep.
    for (const auto end = Clock::now() + 100us; Clock::now() < end;) std::ignore = side.send_cq.poll_one();
    const auto start = Clock::now();
    reads ? side.qp.post_read(side.inbox.slice(), side.peer_outbox)
          : side.qp.post_write(side.outbox.slice(), side.peer_inbox);
    await(side.send_cq);
    time = Clock::now() - start;
  }
  if (reads) side.check_inbox();
  return median(times);
}

double idle(Side& side, long milliseconds) {
  side.fill_receive_queue();
  side.round_trip(0);
  const auto start = std::clock();  // counts every thread of the process
  if (side.leads) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    side.send(0);
  } else {
    side.recv_cq.wait().check();
  }
  const double used = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  return (used + side.exchange(used)) * 1e3 / milliseconds * 100;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, double (*)(Side&, long)> tests{
      {"latency", latency},      {"write-latency", write_latency}, {"send", stream_sends},
      {"write", stream_writes},  {"read", stream_reads},           {"late", late_receive},
      {"lone-read", lone<true>}, {"lone-write", lone<false>},      {"idle", idle}};
  const long count = (argc == 6 || argc == 7) && tests.contains(argv[1]) ? std::atol(argv[3]) : 0;
  if (count <= 0) {
    std::fputs(usage, stderr);
    return 2;
  }

  std::array<int, 2> sockets{};
  require(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) == 0, "make a socket pair");
  const pid_t child = ::fork();
  require(child >= 0, "fork");
  const bool leads = child != 0;
  if (!leads) ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // or it would poll for ever
  ::close(sockets[leads ? 1 : 0]);
  pin(std::stoi(argv[leads ? 4 : 5]));
  if (argc == 7) enter_container(argv[6], leads ? "10.9.0.1" : "10.9.0.2");

  Side side(sockets[leads ? 0 : 1], leads, std::stoul(argv[2]));
  const double result = tests.at(argv[1])(side, count);
  side.exchange(true);
  if (!leads) return 0;
  ::waitpid(child, nullptr, 0);
  std::printf("%.6f\n", result);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench-pair: %s\n", error.what());
  return 1;
}
