// Bounces 100 messages of 1,024 bytes between two processes. Either side may be ping_pong.py instead.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <verbsmith/verbsmith.hpp>

namespace vs = verbsmith;
using namespace std::chrono_literals;

namespace {

constexpr const char* usage = R"(usage: ping-pong server|client ADDRESS [PORT]
ADDRESS is that of the server's RDMA interface; 127.0.0.1 on the soft device.
)";

constexpr int rounds = 100;
constexpr int size = 1024;
constexpr auto patience = 30s;

void send(const vs::Connection& peer, const vs::MemoryRegion& buffer, char letter) {
  std::ranges::fill(buffer.bytes(), std::byte(letter));
  peer.qp().post_send(buffer.slice());
  peer.wait_send(patience);
}

// The next receive is posted before the peer is answered, or its message would have to be sent again.
void receive(const vs::Connection& peer, const vs::MemoryRegion& buffer, char letter, bool more) {
  const auto message = buffer.bytes().first(peer.wait_recv(patience).byte_len());
  if (std::ranges::count(message, std::byte(letter)) != size)
    throw std::runtime_error("a message has the wrong content");
  if (more) peer.qp().post_recv(buffer.slice());
}

void serve(const vs::SocketAddress& address) {
  const auto listener = vs::Listener::bind(address);
  std::printf("listening on %s\n", to_string(listener.address()).c_str());
  std::fflush(stdout);

  const auto peer = listener.accept();
  const auto inbox = peer.pd().allocate(size);
  const auto outbox = peer.pd().allocate(size);
  // The first message may well have been sent already: the device repeats it until the receive is there.
  peer.qp().post_recv(inbox.slice());
  for (int round = 0; round < rounds; ++round) {
    receive(peer, inbox, 'c', round + 1 < rounds);
    send(peer, outbox, 's');
  }
  std::printf("answered %d messages\n", rounds);
}

void call(const vs::SocketAddress& address) {
  const auto peer = vs::Connection::connect(address.host(), address.port(), patience);
  const auto inbox = peer.pd().allocate(size);
  const auto outbox = peer.pd().allocate(size);
  peer.qp().post_recv(inbox.slice());
  std::array<std::chrono::duration<double, std::micro>, rounds> times{};
  for (auto& time : times) {
    const auto start = std::chrono::steady_clock::now();
    send(peer, outbox, 'c');
    receive(peer, inbox, 's', &time != &times.back());
    time = std::chrono::steady_clock::now() - start;
  }
  std::ranges::sort(times);
  std::printf("device:  %s\n", std::string(peer.context().name()).c_str());
  std::printf("latency: %.1f us a round trip (median of %d, every byte checked)\n", times[rounds / 2].count(),
              rounds);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string role = argc == 3 || argc == 4 ? argv[1] : "";
  if (role != "server" && role != "client") {
    std::fputs(usage, stderr);
    return 2;
  }
  (role == "server" ? serve : call)(vs::SocketAddress::resolve(argv[2], argc == 4 ? argv[3] : "7471"));
} catch (const std::exception& error) {
  std::fprintf(stderr, "ping-pong: %s\n", error.what());
  return 1;
}
