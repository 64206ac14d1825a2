// What a client can send to a server's Peer, mixed with the server's receives and their cancellations.
#include <thread>

#include "cm/peer/wire.hpp"
#include "fuzz/fuzz.hpp"
#include "verbsmith/verbsmith.hpp"

namespace {

namespace vs = verbsmith;
namespace wire = verbsmith::detail::wire;
using namespace std::chrono_literals;
using verbsmith::fuzz::require;

constexpr std::size_t longest = 5000;

vs::Server open_server() {
  setenv("VERBSMITH_DRIVER", "soft", 1);
  setenv("VERBSMITH_FABRIC", ("fuzz-" + std::to_string(getpid())).c_str(), 1);
  return vs::listen("127.0.0.1", 0, {.buffer_size = 8192, .max_message_size = longest});
}

/// It greets as it is told to, and keeps no rule.
class Client {
 public:
  Client(const vs::Server& server, const wire::Greeting& greeting)
      : link_(vs::Connection::prepare(server.address(), {.qp = {.capacity = {.max_recv_wr = 256}}}, 10s)) {
    for (int count = 0; count < 256; ++count) link_.qp().post_recv(memory_.slice(256, 256));
    const std::jthread accepting([&] { victim = server.accept(10s); });
    link_.establish({.private_data = greeting.to_bytes()}, 10s);
    send({wire::Kind::credits, wire::window}, {});
  }

  void send(const wire::Header& header, std::span<const std::byte> payload) const {
    header.put(memory_.bytes().data());
    std::ranges::copy(payload, memory_.bytes().begin() + wire::Header::size);
    link_.qp().post_send(memory_.slice(0, wire::Header::size + payload.size()));
    link_.wait_send(10s);
  }

  void offer_landing_area() const {
    send({wire::Kind::landing_area}, memory_.remote().slice(512).to_bytes());
  }

  vs::Peer victim;

 private:
  vs::Connection link_;
  vs::MemoryRegion memory_ =
      link_.pd().allocate(512 + 8192, vs::Access::local_write | vs::Access::remote_write);
};

}  // namespace

VERBSMITH_FUZZ {
  static const vs::Server server = open_server();
  static const vs::Message answer(longest);
  const Client client(server, {64U + input.take<std::uint8_t>(), longest, input.take<std::uint8_t>()});
  std::vector<std::byte> room;  // on the heap, so that AddressSanitizer sees an access beyond it
  std::optional<vs::Operation> receiving;
  std::optional<vs::Operation> sending;
  try {
    while (!input.rest.empty()) {
      const auto step = input.take<std::uint8_t>();
      const std::size_t size = input.take<std::uint16_t>() % (longest + 2);
      switch (step % 16) {
        case 8:
          receiving.reset();
          room = std::vector<std::byte>(size);
          receiving =
              client.victim.start_recv_into(room, step < 128 ? vs::IfTooLong::fail : vs::IfTooLong::allocate);
          break;
        case 9: receiving = client.victim.start_recv(); break;
        case 10:
          if (receiving) step < 128 ? receiving->cancel() : receiving->abandon();
          break;
        case 11: sending = client.victim.start_send(std::span(answer).first(std::min(size, longest))); break;
        case 12: client.offer_landing_area(); break;
        case 13:
          if (receiving && receiving->poll() && receiving->is_placed()) {
            require(receiving->take_size() <= room.size(), "a message fits its buffer");
          }
          break;
        default:
          client.send({static_cast<wire::Kind>(step % 8), static_cast<std::uint8_t>(step >> 4), size},
                      input.take_bytes(input.take<std::uint8_t>() % 128));
      }
      static_cast<void>(client.victim.start_connect().poll());
    }
  } catch (const vs::Error& error) {
    require(error.code() != std::errc::timed_out, "nothing hangs");
  }
  client.victim.start_close().cancel();
}
