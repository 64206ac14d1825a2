// Measures an RC connection between two pinned processes that poll, and prints one number.

#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <stdexcept>
#include <string>
#include <thread>
#include <verbsmith/verbsmith.hpp>

namespace vs = verbsmith;
using namespace std::chrono_literals;

namespace {

constexpr const char* usage = R"(usage: bench-pair TEST COUNT CPU CPU
  latency     microseconds for an 8-byte send, as half of a round trip; COUNT round trips
  rate        millions of 8-byte sends a second; COUNT sends
  bandwidth   GB/s of 1 MiB writes; COUNT writes
  idle        percent of a core that both sides use while they wait; COUNT milliseconds
)";

constexpr std::size_t small = 8;
constexpr std::size_t large = 1 << 20;
constexpr long depth = 256;
constexpr long signal_interval = 32;

void require(bool success, const char* action) {
  if (!success) throw std::system_error(errno, std::generic_category(), action);
}

void pin(int cpu) {
  cpu_set_t cpus{};
  CPU_SET(cpu, &cpus);
  require(::sched_setaffinity(0, sizeof cpus, &cpus) == 0, "pin the process");
}

class Side {
 public:
  Side(int socket, bool leads) : leads(leads), socket_(socket) {
    std::ranges::fill(memory_.bytes(), std::byte{leads});
    qp_.connect(swap(qp_.address()));
    remote_ = swap(memory_.remote());
    for (long count = 0; count < depth; ++count) post_receive();
    swap(true);
  }

  /// Gives the peer a value, and returns the peer's.
  template <typename Value>
  Value swap(Value value) const {
    require(::write(socket_, &value, sizeof value) == sizeof value, "write to the peer");
    if (::read(socket_, &value, sizeof value) != sizeof value) throw std::runtime_error("the peer has ended");
    return value;
  }

  void send() { qp_.post_send(memory_.slice(0, small), {.flags = reserve() | vs::SendFlags::inline_data}); }
  void write() { qp_.post_write(memory_.slice(0, large), remote_, {.flags = reserve()}); }

  void receive() {
    spin(recv_cq_);
    post_receive();
  }

  void sleep_until_received() {
    recv_cq_.wait(1min).check();
    post_receive();
  }

  [[nodiscard]] bool holds_leaders_data() const {
    return std::ranges::count(memory_.bytes().first(large), std::byte{1}) == large;
  }

  const bool leads;

 private:
  static void spin(const vs::CompletionQueue& cq) {
    for (;;) {
      if (const auto completion = cq.poll_one()) return static_cast<void>(completion->check());
    }
  }

  void post_receive() { qp_.post_recv(memory_.slice(large, small)); }

  /// Makes room in the send queue, and says whether the next request is one of the signaled ones.
  vs::SendFlags reserve() {
    if (outstanding_ == depth) {
      spin(send_cq_);
      outstanding_ -= signal_interval;
    }
    return ++outstanding_ % signal_interval == 0 ? vs::SendFlags::signaled : vs::SendFlags::none;
  }

  int socket_;
  vs::ProtectionDomain pd_ = vs::Context::open().create_pd();
  vs::MemoryRegion memory_ = pd_.allocate(large + small, vs::Access::local_write | vs::Access::remote_write);
  vs::QueuePair qp_ =
      pd_.create_qp({.capacity = {.max_send_wr = depth, .max_recv_wr = depth, .max_inline_data = small}});
  vs::CompletionQueue send_cq_ = qp_.send_cq();
  vs::CompletionQueue recv_cq_ = qp_.recv_cq();
  vs::RemoteSlice remote_;
  long outstanding_ = 0;
};

void round_trip(Side& side) {
  if (side.leads) side.send();
  side.receive();
  if (!side.leads) side.send();
}

/// Seconds for `count` steps and then a round trip, which shows that they have all arrived.
/// A tenth as many run first, to warm the caches.
template <typename Step>
double seconds_for(Side& side, long count, Step step) {
  const auto run = [&](long steps) {
    const auto start = std::chrono::steady_clock::now();
    for (long done = 0; done < steps; ++done) step();
    round_trip(side);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  run(count / 10);
  return run(count);
}

double latency(Side& side, long count) {
  return seconds_for(side, count, [&] { round_trip(side); }) / count / 2 * 1e6;
}

double rate(Side& side, long count) {
  return count / seconds_for(side, count, [&] { side.leads ? side.send() : side.receive(); }) / 1e6;
}

double bandwidth(Side& side, long count) {
  const double seconds = seconds_for(side, count, [&] {
    if (side.leads) side.write();
  });
  if (!side.holds_leaders_data()) throw std::runtime_error("the writes did not arrive");
  return static_cast<double>(large) * count / seconds / 1e9;
}

double idle(Side& side, long milliseconds) {
  round_trip(side);
  const auto start = std::clock();  // counts every thread of the process
  if (side.leads) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    side.send();
  } else {
    side.sleep_until_received();
  }
  const double used = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  return (used + side.swap(used)) * 1e3 / milliseconds * 100;
}

using Test = double(Side&, long);

Test* find_test(const std::string& name) {
  if (name == "latency") return latency;
  if (name == "rate") return rate;
  if (name == "bandwidth") return bandwidth;
  return name == "idle" ? idle : nullptr;
}

}  // namespace

int main(int argc, char** argv) try {
  Test* const test = argc == 5 ? find_test(argv[1]) : nullptr;
  const long count = test != nullptr ? std::atol(argv[2]) : 0;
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
  pin(std::stoi(argv[leads ? 3 : 4]));

  Side side(sockets[leads ? 0 : 1], leads);
  const double result = test(side, count);
  side.swap(true);
  if (!leads) return 0;
  ::waitpid(child, nullptr, 0);
  std::printf("%.6f\n", result);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench-pair: %s\n", error.what());
  return 1;
}
