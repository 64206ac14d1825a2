// SRD on EFA: a server with one QP learns of its clients from their messages, and reads the rest from them.
//
// With no EFA device, try:  verbsmith run --card efa -- srd

#include <cstdio>
#include <cstring>
#include <string>
#include <vector>
#include <verbsmith/efa/srd.hpp>
#include <verbsmith/verbsmith.hpp>

namespace vs = verbsmith;
using namespace std::chrono_literals;

namespace {

constexpr unsigned client_count = 3;

/// What a client sends: who it is, and where its text lies.
struct Offer {
  vs::QpAddress address;
  vs::RemoteSlice text;
};

struct Client {
  Client(const vs::ProtectionDomain& pd, const vs::QpAddress& server, const std::string& words)
      : qp(vs::efa::create_srd_qp(pd)),
        route(pd.create_address_handle(server)),
        text(pd.allocate(words.size(), vs::Access::local_write | vs::Access::remote_read)),
        outbox(pd.allocate(sizeof(Offer))) {
    qp.activate();  // no connection: the QP can now reach any peer
    std::memcpy(text.bytes().data(), words.data(), words.size());
    const Offer offer{qp.address(), text.remote()};
    std::memcpy(outbox.bytes().data(), &offer, sizeof offer);
    qp.post_send_to(outbox.slice(), route.to(server.qp_num));
  }

  vs::efa::SrdQp qp;
  vs::AddressHandle route;  // also what lets the server read from this side
  vs::MemoryRegion text;
  vs::MemoryRegion outbox;
};

}  // namespace

int main() try {
  const vs::ProtectionDomain pd = vs::efa::open().create_pd();
  const vs::efa::SrdQp server = vs::efa::create_srd_qp(pd);
  server.activate();
  const vs::MemoryRegion offers = pd.allocate(client_count * sizeof(Offer));
  const vs::MemoryRegion inbox = pd.allocate(256);

  std::vector<Client> clients;
  for (unsigned index = 0; index < client_count; ++index) {
    server.post_recv(offers.slice(index * sizeof(Offer), sizeof(Offer)), index);
    clients.emplace_back(pd, server.address(), "hello from client " + std::to_string(index));
  }

  // SRD loses nothing, but keeps no order: the id tells which buffer a message went into.
  for (unsigned served = 0; served < client_count; ++served) {
    Offer offer;
    std::memcpy(&offer, &offers.bytes()[server.recv_cq().wait(5s).check().id() * sizeof offer], sizeof offer);
    const vs::AddressHandle back = pd.create_address_handle(offer.address);
    server.post_read_from(inbox.slice(0, offer.text.size), offer.text, back.to(offer.address.qp_num));
    server.send_cq().wait(5s).check();
    std::printf("read \"%.*s\" from QP %u\n", static_cast<int>(offer.text.size),
                reinterpret_cast<const char*>(inbox.bytes().data()), offer.address.qp_num);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "srd: %s\n", error.what());
  return 1;
}
