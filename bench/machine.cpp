// The limits that the machine sets, in the manner of bench-pair: microseconds for one step.

#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "pin.hpp"

namespace {

constexpr const char* usage = R"(usage: bench-machine TEST SIZE COUNT CPU CPU
  memcpy   copying SIZE bytes on the first CPU
  wakeup   waking a thread that sleeps on the other CPU, through an eventfd
  line     passing a cache line to a thread that spins on the other CPU
)";

template <typename Step>
double median_microseconds(long count, Step step) {
  std::vector<std::chrono::duration<double, std::micro>> times(count);
  for (auto& time : times) {
    const auto start = std::chrono::steady_clock::now();
    step();
    time = std::chrono::steady_clock::now() - start;
  }
  std::ranges::sort(times);
  return times[times.size() / 2].count();
}

double copy(std::size_t size, long count) {
  const std::vector<char> source(size, 1);
  std::vector<char> target(size);
  auto* volatile opaque_copy = &std::memcpy;  // or the compiler would drop the unread copies
  return median_microseconds(count, [&] { opaque_copy(target.data(), source.data(), size); });
}

double wake_up(long count, int other_cpu) {
  const int there = ::eventfd(0, 0);
  const int back = ::eventfd(0, 0);
  require(there >= 0 && back >= 0, "make an eventfd");
  const std::jthread other([&] {
    pin(other_cpu);
    eventfd_t value = 0;
    for (long step = 0; step < count; ++step) {
      ::eventfd_read(there, &value);
      ::eventfd_write(back, 1);
    }
  });
  eventfd_t value = 0;
  const auto round_trip = [&] {
    ::eventfd_write(there, 1);
    ::eventfd_read(back, &value);
  };
  return median_microseconds(count, round_trip) / 2;
}

double pass_cache_line(long count, int other_cpu) {
  constexpr long round_trips_a_step = 100;  // the clock takes as long as one
  alignas(128) std::atomic<long> turn = 0;
  const auto take_turn = [&](long own) {
    while (turn.load(std::memory_order_acquire) != own) {
    }
    turn.store(own + 1, std::memory_order_release);
  };
  const std::jthread other([&] {
    pin(other_cpu);
    for (long trip = 0; trip < count * round_trips_a_step; ++trip) take_turn(2 * trip + 1);
  });
  long trip = 0;
  const auto step = [&] {
    for (const long end = trip + round_trips_a_step; trip < end; ++trip) take_turn(2 * trip);
  };
  return median_microseconds(count, step) / (2 * round_trips_a_step);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string test = argc == 6 ? argv[1] : "";
  const long count = test == "memcpy" || test == "wakeup" || test == "line" ? std::atol(argv[3]) : 0;
  if (count <= 0) {
    std::fputs(usage, stderr);
    return 2;
  }
  pin(std::stoi(argv[4]));
  const auto between_cpus = test == "line" ? pass_cache_line : wake_up;
  std::printf("%.6f\n",
              test == "memcpy" ? copy(std::stoul(argv[2]), count) : between_cpus(count, std::stoi(argv[5])));
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench-machine: %s\n", error.what());
  return 1;
}
