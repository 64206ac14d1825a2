// The C++ peer of Python's array calls: prints the nanoseconds for one 8-byte send between two QPs of
// one process, when each round posts a batch of receives and a batch of sends and polls them all.

#include <array>
#include <chrono>
#include <cstdio>
#include <exception>
#include <verbsmith/verbsmith.hpp>

namespace vs = verbsmith;

namespace {

constexpr std::size_t batch = 128;
constexpr int rounds = 1000;

double measure() {
  const auto context = vs::Context::open();
  const auto pd = context.create_pd();
  const auto cq = context.create_cq({.entries = 2 * batch, .own_channel = false});
  const vs::QpOptions options{.send_cq = cq, .recv_cq = cq, .capacity = {batch, batch}};
  const auto sender = pd.create_qp(options);
  const auto receiver = pd.create_qp(options);
  sender.connect(receiver.address());
  receiver.connect(sender.address());
  const auto memory = pd.allocate(16 * batch);

  // Linked ahead of time, which is the quickest that C++ can post.
  std::array<ibv_sge, 2 * batch> entries{};
  std::array<ibv_send_wr, batch> sends{};
  std::array<ibv_recv_wr, batch> receives{};
  for (std::size_t index = 0; index < entries.size(); ++index)
    entries[index] = memory.slice(8 * index, 8).native();
  for (std::size_t index = 0; index < batch; ++index) {
    const bool is_last = index + 1 == batch;
    sends[index] = {
        index, is_last ? nullptr : &sends[index + 1], &entries[index], 1, IBV_WR_SEND, IBV_SEND_SIGNALED};
    receives[index] = {index, is_last ? nullptr : &receives[index + 1], &entries[batch + index], 1};
  }

  std::array<vs::Completion, 2 * batch> completions;
  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < rounds; ++round) {
    receiver.post(receives.front());
    sender.post(sends.front());
    for (std::size_t done = 0; done < completions.size();) done += cq.poll(completions).size();
  }
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  completions.front().check();
  return elapsed.count() / (rounds * batch);
}

}  // namespace

int main() try { std::printf("%.2f\n", measure()); } catch (const std::exception& error) {
  std::fprintf(stderr, "bench-batch_rate: %s\n", error.what());
  return 1;
}
