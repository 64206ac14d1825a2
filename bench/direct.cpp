// Measures a program that writes the queues of an mlx5 card itself, and prints one number.

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <string_view>
#include <thread>
#include <vector>

#include "cards/raw_queues.hpp"

using namespace std::chrono_literals;

namespace {

constexpr const char* usage = R"(usage: verbsmith run --card mlx5 -- bench-direct TEST COUNT
Prints the median microseconds for one of COUNT sends of 8 bytes to the same QP, until both completions:
  busy    each follows the last at once
  lone    each follows a pause of 5 ms
Or the percent of a core that the process uses in COUNT milliseconds with no traffic:
  idle
)";

using Clock = std::chrono::steady_clock;

void send_and_receive(RawQueues& queues, const Entry& send) {
  queues.post_receive(queues.memory + 64, 8, queues.key);
  queues.post(send);
  for (int count = 0; count < 2; ++count) {
    const unsigned kind = mlx5dv_get_cqe_opcode(&queues.completion());
    REQUIRE(kind == MLX5_CQE_REQ || kind == MLX5_CQE_RESP_SEND);
  }
}

double latency(RawQueues& queues, const Entry& send, long count, Clock::duration pause) {
  std::vector<std::chrono::duration<double, std::micro>> times(count);
  for (auto& time : times) {
    std::this_thread::sleep_for(pause);
    const auto start = Clock::now();
    send_and_receive(queues, send);
    time = Clock::now() - start;
  }
  std::ranges::sort(times);
  return times[times.size() / 2].count();
}

double idle(long milliseconds) {
  const auto start = std::clock();  // counts every thread of the process
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC * 1e3 / milliseconds * 100;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view test = argc == 3 ? argv[1] : "";
  const long count = test == "busy" || test == "lone" || test == "idle" ? std::atol(argv[2]) : 0;
  if (count <= 0) {
    std::fputs(usage, stderr);
    return 2;
  }
  RawQueues queues;
  queues.spins = true;
  const Entry send = Entry(MLX5_OPCODE_SEND).inline_data("8 bytes", 8);
  send_and_receive(queues, send);  // from which the card learns that it must watch
  std::printf("%.6f\n",
              test == "idle" ? idle(count) : latency(queues, send, count, test == "lone" ? 5ms : 0ms));
}
