// The soft device at scale, and at a tenth of it. Each measurement runs in processes of its own.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "pin.hpp"
#include "verbsmith/verbsmith.hpp"

namespace {

namespace vs = verbsmith;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto patience = 60s;
constexpr int rounds = 5;
constexpr vs::Access writable = vs::Access::local_write | vs::Access::remote_write;

/// One end of a socket between a process and its child.
struct Line {
  int socket = -1;

  template <typename Value>
  void put(const Value& value) const {
    require(::send(socket, &value, sizeof value, MSG_NOSIGNAL) > 0, "write to the other process");
  }
  template <typename Value>
  [[nodiscard]] Value take() const {
    Value value{};
    require(::recv(socket, &value, sizeof value, 0) > 0, "read from the other process");
    return value;
  }
  template <typename Value>
  Value exchange(const Value& value) const {
    put(value);
    return take<Value>();
  }
  void meet() const { exchange('.'); }
};

class Child : public Line {
 public:
  explicit Child(const std::function<void(const Line&)>& body) {
    std::array<int, 2> sockets{};
    require(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) == 0, "make a socket pair");
    std::fflush(stdout);
    process_ = ::fork();
    require(process_ >= 0, "fork");
    socket = sockets[process_ == 0 ? 1 : 0];
    ::close(sockets[process_ == 0 ? 0 : 1]);
    if (process_ != 0) return;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      body(*this);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "bench-scale: %s\n", error.what());
    }
    ::_exit(0);
  }
  Child(const Child&) = delete;
  ~Child() {
    ::kill(process_, SIGKILL);
    ::waitpid(process_, nullptr, 0);
    ::close(socket);
  }

 private:
  pid_t process_;
};

using Figures = std::array<double, 2>;

/// Runs `side(line, leads)` in two fresh processes, and returns the leader's figures.
Figures in_two_processes(const std::function<Figures(const Line&, bool)>& side) {
  const Child leader([&](const Line& result) {
    const Child other([&](const Line& line) { side(line, false); });
    result.put(side(other, true));
  });
  return leader.take<Figures>();
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double resident_bytes() {
  double size = 0;
  double resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * static_cast<double>(::getpagesize());
}

rusage own_usage() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage;
}

double context_switches() {
  const rusage usage = own_usage();
  return static_cast<double>(usage.ru_nvcsw + usage.ru_nivcsw);
}

struct End {
  vs::Context context = vs::Context::open();
  vs::ProtectionDomain pd = context.create_pd();
  vs::CompletionQueue sends = context.create_cq(4096);
  vs::CompletionQueue receives = context.create_cq(4096);
  vs::MemoryRegion memory = pd.allocate(4096, writable);

  /// With all 16 receives posted, so that its queue is resident.
  [[nodiscard]] vs::QueuePair new_qp() const {
    const auto qp = pd.create_qp({.send_cq = sends, .recv_cq = receives, .capacity = {16, 16}});
    qp.modify({.state = vs::QpState::init, .port = 1, .pkey_index = 0, .access = vs::Access::remote_write});
    for (int slot = 0; slot < 16; ++slot) qp.post_recv(memory.slice(), qp.number());
    return qp;
  }
  [[nodiscard]] vs::QueuePair connected_qp(const Line& line) const {
    const vs::QueuePair qp = new_qp();
    qp.connect(line.exchange(qp.address()));
    return qp;
  }
};

/// The median of many round trips, which other work on the machine hardly moves.
double round_trip(const End& end, const vs::QueuePair& qp, bool leads) {
  std::vector<double> times(10'000);
  for (double& time : times) {
    const auto start = Clock::now();
    if (leads) qp.post_send(end.memory.slice(0, 8));
    end.receives.wait(patience).check();
    if (!leads) qp.post_send(end.memory.slice(0, 8));
    qp.post_recv(end.memory.slice());
    end.sends.wait(patience).check();
    time = seconds_since(start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// Bytes for each of `count` things that `make` makes, and how much they slow down a busy QP.
template <typename Make>
Figures cost_of(int count, Make make) {
  return in_two_processes([&](const Line& line, bool leads) {
    pin(allowed_cpu(leads ? 0 : 1));
    const End end;
    const vs::QueuePair busy = end.connected_qp(line);
    line.meet();
    round_trip(end, busy, leads);
    const double alone = round_trip(end, busy, leads);
    const double before = resident_bytes();
    std::vector<vs::AnyHandle> things;
    things.reserve(count);
    for (int index = 0; index < count; ++index) things.push_back(make(end, line));
    const double bytes = (resident_bytes() - before) / count;
    line.meet();
    const double loaded = round_trip(end, busy, leads);
    line.meet();
    return Figures{bytes, loaded / alone};
  });
}

Figures idle_qps(int count) {
  return cost_of(count, [](const End& end, const Line& line) { return end.connected_qp(line); });
}

Figures regions(int count) {
  return cost_of(count, [](const End& end, const Line&) {
    return end.pd.register_memory(end.memory.bytes(), writable);
  });
}

/// In each step a process sends to all others, and then sleeps until it has heard from as many.
void talk_to_all(const Line& line, int rank, int count, int steps) {
  const End end;
  std::vector<vs::QueuePair> qps;
  std::unordered_map<std::uint32_t, vs::QueuePair> by_number;
  for (int other = 0; other < count; ++other) {
    if (other == rank) continue;
    const vs::QueuePair& qp = qps.emplace_back(end.new_qp());
    by_number[qp.number()] = qp;
    line.put(qp.address());
  }
  for (const vs::QueuePair& qp : qps) qp.connect(line.take<vs::QpAddress>());
  double switches_before = 0;
  // The first step sets up the links.
  for (int step = 0; step <= steps; ++step) {
    if (step <= 1) line.meet();
    if (step == 1) switches_before = context_switches();
    for (const vs::QueuePair& qp : qps) qp.post_send(end.memory.slice(0, 64));
    for (int other = 1; other < count; ++other) {
      by_number[end.receives.wait(patience).check().qp_num()].post_recv(end.memory.slice());
    }
    for (int other = 1; other < count; ++other) end.sends.wait(patience).check();
  }
  line.exchange(context_switches() - switches_before);
}

Figures exchange_among(int count, bool are_hosts) {
  const int steps = 50'000 / (count * (count - 1));
  std::deque<Child> children;
  for (int rank = 0; rank < count; ++rank) {
    children.emplace_back([&](const Line& line) {
      if (are_hosts) ::setenv("VERBSMITH_ADDRESS", ("10.9.0." + std::to_string(rank + 1)).c_str(), 1);
      talk_to_all(line, rank, count, steps);
    });
  }
  std::vector addresses(count, std::vector<vs::QpAddress>(count));
  const auto each_pair = [&](auto action) {
    for (int rank = 0; rank < count; ++rank) {
      for (int other = 0; other < count; ++other) {
        if (other != rank) action(rank, other);
      }
    }
  };
  each_pair([&](int rank, int other) { addresses[rank][other] = children[rank].take<vs::QpAddress>(); });
  each_pair([&](int rank, int other) { children[rank].put(addresses[other][rank]); });
  Clock::time_point start;
  for (int barrier = 0; barrier < 2; ++barrier) {
    for (const Child& child : children) std::ignore = child.take<char>();
    start = Clock::now();
    for (const Child& child : children) child.put('.');
  }
  double switches = 0;
  for (const Child& child : children) switches += child.take<double>();
  const double messages = steps * count * (count - 1);
  return {messages / seconds_since(start) / 1e3, switches / messages};
}

Figures all_to_all(int count) { return exchange_among(count, false); }

/// The rate with a host for each process, and that beside the rate on one host.
Figures hosts_all_to_all(int count) {
  const double rate = exchange_among(count, true)[0];
  return {rate, rate / all_to_all(count)[0]};
}

/// The most that either side held beyond its buffer in MiB, and GB/s.
Figures one_message(int mebibytes) {
  return in_two_processes([&](const Line& line, bool leads) {
    const End end;
    const auto qp = end.pd.create_qp({.send_cq = end.sends, .recv_cq = end.receives});
    qp.connect(line.exchange(qp.address()));
    const auto buffer = end.pd.allocate(mebibytes * (std::size_t{1} << 20));
    std::memset(buffer.bytes().data(), leads ? 1 : 2, buffer.size());
    const double before = resident_bytes();
    if (!leads) qp.post_recv(buffer.slice());
    line.meet();
    const auto start = Clock::now();
    if (leads) qp.post_send(buffer.slice());
    (leads ? end.sends : end.receives).wait(patience).check();
    const double rate = static_cast<double>(buffer.size()) / seconds_since(start) / 1e9;
    require(std::memchr(buffer.bytes().data(), 2, buffer.size()) == nullptr, "receive every byte");
    const double extra =
        std::max(0.0, static_cast<double>(own_usage().ru_maxrss) * 1024 - before) / (1 << 20);
    return Figures{std::max(extra, line.exchange(extra)), rate};
  });
}

/// One after another, each with its QPs, CQs and one message.
Figures connections(int count) {
  return in_two_processes([&](const Line& line, bool leads) {
    const auto listener = vs::Listener::bind("127.0.0.1", 0);
    const std::uint16_t port = line.exchange(listener.port());
    const auto start = Clock::now();
    for (int index = 0; index < count; ++index) {
      if (leads) {
        const auto connection = vs::Connection::connect("127.0.0.1", port, patience);
        connection.qp().post_send({});
        connection.wait_send(patience);
      } else {
        const auto connection = listener.accept(patience);
        connection.qp().post_recv({});
        connection.wait_disconnect(patience);
      }
    }
    return Figures{count / seconds_since(start)};
  });
}

/// Microseconds for each QP. All share a CQ that holds a completion of each, and each has an event waiting.
Figures destroyed_qps(int count) {
  const Child child([&](const Line& result) {
    const End end;
    const auto cq = end.context.create_cq(count);
    const auto srq = end.pd.create_srq({});
    std::vector<vs::QueuePair> qps;
    for (int index = 0; index < count; ++index) {
      const auto& qp = qps.emplace_back(end.pd.create_qp({.send_cq = cq, .recv_cq = cq, .srq = srq}));
      qp.connect(qp.address());
      qp.post_send({});
      qp.modify({.state = vs::QpState::error});
    }
    const auto start = Clock::now();
    while (!qps.empty()) qps.pop_back();
    result.put(Figures{seconds_since(start) / count * 1e6});
  });
  return child.take<Figures>();
}

/// Percent of a core, for the two processes together.
Figures waiting_for_receives(int count) {
  return in_two_processes([&](const Line& line, bool leads) {
    const End end;
    std::vector<vs::QueuePair> qps;
    for (int index = 0; index < count; ++index) {
      const auto& qp = qps.emplace_back(end.pd.create_qp({.send_cq = end.sends, .recv_cq = end.receives}));
      qp.connect(line.exchange(qp.address()));
    }
    line.meet();
    for (const vs::QueuePair& qp : qps) {
      if (leads) qp.post_send({});
    }
    line.meet();
    constexpr auto interval = 2s;
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(interval);
    const double own = 100.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / interval.count();
    return Figures{own + line.exchange(own)};
  });
}

struct Row {
  const char* label;
  int decimals;
  const char* target;
};

/// The rounds alternate between the two sizes.
void report(const char* title, Figures (*measure)(int), int size, std::initializer_list<Row> rows,
            int repeats = rounds) {
  const std::array sizes{size / 10, size};
  std::array<std::vector<Figures>, 2> results;
  for (int round = 0; round < repeats; ++round) {
    for (int column = 0; column < 2; ++column) results[column].push_back(measure(sizes[column]));
  }
  std::printf("%-34s %-26d %d\n", title, sizes[0], sizes[1]);
  std::size_t figure = 0;
  for (const Row& row : rows) {
    std::printf("  %-32s", row.label);
    for (auto& column : results) {
      std::ranges::sort(column, {}, [&](const Figures& figures) { return figures[figure]; });
      const int width =
          std::printf(" %.*f (%.*f to %.*f)", row.decimals, column[column.size() / 2][figure], row.decimals,
                      column.front()[figure], row.decimals, column.back()[figure]);
      std::printf("%*s", std::max(27 - width, 0), "");
    }
    std::printf(" %s\n", row.target);
    ++figure;
  }
}

}  // namespace

int main() try {
  ::setenv("VERBSMITH_DRIVER", "soft", 1);
  ::setenv("VERBSMITH_FABRIC", ("scale-" + std::to_string(::getpid())).c_str(), 1);
  report("Connected QPs", idle_qps, 10'000,
         {{"bytes each, at depth 16", 0, "target: at most 8192"},
          {"slowing of a busy QP", 2, "target: at most 1.2"}});
  report("Destroyed QPs", destroyed_qps, 16'000, {{"microseconds each", 2, "target: no growth"}});
  report("QPs that wait on RNR", waiting_for_receives, 16'000, {{"percent of a core", 1, "target: under 10"}},
         3);
  report("Memory regions", regions, 100'000, {{"bytes each", 0, ""}, {"slowing of a busy QP", 2, ""}});
  report("Processes, all to all", all_to_all, 64,
         {{"thousand messages a second", 0, "target: no collapse"}, {"context switches a message", 2, ""}},
         3);
  report("Hosts, all to all", hosts_all_to_all, 64,
         {{"thousand messages a second", 0, ""}, {"beside as many processes", 2, "target: level"}});
  report("MiB in one message", one_message, 1024,
         {{"MiB held beside the buffer", 1, "target: no second copy"}, {"GB/s", 1, ""}}, 3);
  report("Connections", connections, 1000, {{"opened and closed a second", 0, "target: at least 1000"}});
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench-scale: %s\n", error.what());
  return EXIT_FAILURE;
}
