// The worst case for strict mode: one thread does the work of both sides, and no two requests share a buffer.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <verbsmith/verbsmith.hpp>

namespace vs = verbsmith;

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::fputs(
        "usage: bench-strict SIZE COUNT WINDOW\n"
        "Sends COUNT messages of SIZE bytes, WINDOW at a time. Prints the microseconds for one, and the peak "
        "of\n"
        "the process's memory in KiB.\n",
        stderr);
    return 2;
  }
  const std::size_t size = std::stoul(argv[1]);
  const long count = std::stol(argv[2]);
  const auto window = static_cast<std::uint32_t>(std::stoul(argv[3]));
  const vs::ProtectionDomain pd = vs::Context::open().create_pd();
  const vs::MemoryRegion outbox = pd.allocate(window * size);
  const vs::MemoryRegion inbox = pd.allocate(window * size);
  std::ranges::fill(outbox.bytes(), std::byte{1});
  const vs::QueuePair qp = pd.create_qp({.capacity = {.max_send_wr = window, .max_recv_wr = window}});
  qp.connect(qp.address());
  const vs::CompletionQueue sends = qp.send_cq();
  const vs::CompletionQueue receives = qp.recv_cq();

  const auto start = std::chrono::steady_clock::now();
  long sent = 0;
  for (; sent < count; sent += window) {
    for (std::size_t slot = 0; slot < window; ++slot) qp.post_recv(inbox.slice(slot * size, size));
    for (std::size_t slot = 0; slot < window; ++slot) qp.post_send(outbox.slice(slot * size, size));
    for (std::uint32_t outstanding = 2 * window; outstanding != 0;) {
      for (const vs::CompletionQueue* cq : {&sends, &receives}) {
        for (const auto& completion : cq->poll()) {
          completion.check();
          --outstanding;
        }
      }
    }
  }
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  if (!std::ranges::equal(inbox.bytes(), outbox.bytes())) throw std::runtime_error("the data did not arrive");
  // getrusage would also count the program that this process ran before `exec`.
  std::ifstream status("/proc/self/status");
  long peak = 0;
  for (std::string word; status >> word && (word != "VmHWM:" || !(status >> peak));) {
  }
  std::printf("%.6f %ld\n", time.count() / sent, peak);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench-strict: %s\n", error.what());
  return 1;
}
