// One extended completion queue, fed by three transports: UD, RC and XRC.

#include <chrono>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string_view>
#include <verbsmith/verbsmith.hpp>

namespace vs = verbsmith;
using namespace std::chrono_literals;

namespace {

constexpr std::string_view greeting = "hello";

struct Device {
  vs::Context context = vs::Context::open();
  vs::ProtectionDomain pd = context.create_pd();
  vs::ExtendedCompletionQueue cq = context.create_extended_cq();
  vs::MemoryRegion outbox = pd.register_memory(greeting.data(), greeting.size(), vs::Access::none);
  vs::MemoryRegion inbox = pd.allocate(256);
};

void report_arrival(const Device& device, const char* transport, std::size_t header_size = 0) {
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  while (std::chrono::steady_clock::now() < deadline) {
    for (const auto completion : device.cq.poll()) {  // leaving the loop ends the poll
      const auto payload = device.inbox.bytes().first(completion.check().byte_len()).subspan(header_size);
      std::printf("%-3s  \"%.*s\" arrived at QP %u, in %u bytes\n", transport,
                  static_cast<int>(payload.size()), reinterpret_cast<const char*>(payload.data()),
                  completion.qp_num(), completion.byte_len());
      std::memset(payload.data(), 0, payload.size());
      return;
    }
  }
  throw std::runtime_error("nothing arrived");
}

void over_ud(const Device& device) {
  const auto sender = device.pd.create_qp({.type = vs::QpType::ud});
  const auto receiver = device.pd.create_qp({.type = vs::QpType::ud, .recv_cq = device.cq});
  sender.activate();
  receiver.activate();
  const auto route = device.pd.create_address_handle(receiver.address());

  receiver.post_recv(device.inbox.slice());
  sender.post_send_to(device.outbox.slice(), route.to(receiver.number()));
  report_arrival(device, "UD", vs::grh_size);  // a datagram arrives behind its route header
  sender.send_cq().wait().check();             // until then, the device may use `route`
}

void over_rc(const Device& device) {
  const auto sender = device.pd.create_qp({});
  const auto receiver = device.pd.create_qp({.recv_cq = device.cq});
  sender.connect(receiver.address());
  receiver.connect(sender.address());

  receiver.post_recv(device.inbox.slice());
  sender.post_send(device.outbox.slice());
  report_arrival(device, "RC");
}

void over_xrc(const Device& device) {
  const auto domain = device.context.open_xrc_domain();
  const auto queue = device.pd.create_srq({.xrc_domain = domain, .cq = device.cq});
  const auto sender = device.pd.create_qp({.type = vs::QpType::xrc_send});
  const auto receiver = domain.create_qp();
  sender.connect(receiver.address());
  receiver.connect(sender.address());

  queue.post_recv(device.inbox.slice());
  sender.post_send(device.outbox.slice(), {.remote_srq = queue.number()});  // each send names its queue
  report_arrival(device, "XRC");
}

}  // namespace

int main() try {
  const Device device;
  over_ud(device);
  over_rc(device);
  over_xrc(device);
} catch (const std::exception& error) {
  std::fprintf(stderr, "extended-cq: %s\n", error.what());
  return 1;
}
