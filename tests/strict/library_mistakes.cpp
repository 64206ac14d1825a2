// Mistakes with the C++ library, and the calls that it makes safe by itself. test_reports.py names one.

#include <array>
#include <map>
#include <memory>
#include <verbsmith/verbsmith.hpp>

namespace vs = verbsmith;

namespace {

vs::QueuePair looped(const vs::ProtectionDomain& pd, const vs::QpOptions& options = {}) {
  vs::QueuePair qp = pd.create_qp(options);
  qp.connect(qp.address());
  return qp;
}

void changed() {
  const auto pd = vs::Context::open().create_pd();
  const auto memory = pd.allocate(128, vs::Access::local_write | vs::Access::remote_write);
  const auto qp = looped(pd);
  qp.post_write(memory.slice(64), memory.remote());
  memory.bytes()[127] = std::byte{1};
  qp.send_cq().wait().check();
}

void deleted() {
  const auto pd = vs::Context::open().create_pd();
  auto block = std::make_unique<std::array<std::byte, 512>>();
  const auto memory =
      pd.register_memory(std::span(*block), vs::Access::local_write | vs::Access::remote_write);
  const auto qp = looped(pd);
  qp.post_write(memory.slice(256, 64), memory.remote());
  block.reset();
  qp.send_cq().wait().check();
}

void write_nothing(bool has_slice) {
  const auto pd = vs::Context::open().create_pd();
  const auto memory = pd.allocate(128, vs::Access::local_write | vs::Access::remote_write);
  const auto qp = looped(pd);
  has_slice ? qp.post_write(memory.slice(0, 0), memory.remote()) : qp.post_write({}, memory.remote());
  qp.send_cq().wait().check();
}

void empty_slice() { write_nothing(true); }
void no_slice() { write_nothing(false); }

void raw_listener() {
  const auto id = vs::CmId::create();
  id.bind(vs::SocketAddress::resolve("127.0.0.1", 0));
  id.listen();
}

void guarded() {
  const auto listener = vs::Listener::bind("127.0.0.1", 0);
  const auto context = vs::Context::open();
  const auto cq = context.create_extended_cq();
  const auto pd = context.create_pd();
  const auto memory =
      pd.allocate(128, vs::Access::local_write | vs::Access::remote_write | vs::Access::zero_based);
  auto qp = looped(pd, {.send_cq = cq, .recv_cq = cq});
  qp.post_recv(memory.slice(0, 8));
  qp.post_send(memory.slice(64, 8));
  for (int polled = 0; polled < 2;) {
    for (const auto completion : cq.poll()) {
      completion.check();
      if (++polled == 2) qp = {};
    }
  }
}

}  // namespace

int main(int, char** arguments) {
  const std::map<std::string, void (*)()> forms{{"changed", changed},           {"deleted", deleted},
                                                {"raw_listener", raw_listener}, {"guarded", guarded},
                                                {"empty_slice", empty_slice},   {"no_slice", no_slice}};
  forms.at(arguments[1])();
}
