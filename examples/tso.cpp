// TCP segmentation offload: one request of 4,000 bytes leaves as three frames, with their checksums.
// A second queue pair of the same port catches them. On a real card this needs CAP_NET_RAW.

#include <arpa/inet.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <verbsmith/verbsmith.hpp>

namespace vs = verbsmith;
using namespace std::chrono_literals;

namespace {

constexpr vs::MacAddress receiver_mac{0x02, 0, 0, 0, 0, 0x02};
constexpr std::size_t payload_size = 4000;
constexpr std::uint16_t mss = 1460;
constexpr std::size_t frame_count = (payload_size + mss - 1) / mss;

struct [[gnu::packed]] Headers {
  ether_header ethernet;
  iphdr ip;
  tcphdr tcp;
};

/// The device fills in the lengths and the checksums, and advances the sequence number.
Headers make_headers() {
  Headers headers{};
  std::memcpy(headers.ethernet.ether_dhost, receiver_mac.data(), receiver_mac.size());
  headers.ethernet.ether_type = htons(ETHERTYPE_IP);
  headers.ip.version = 4;
  headers.ip.ihl = sizeof(iphdr) / 4;
  headers.ip.ttl = 64;
  headers.ip.protocol = IPPROTO_TCP;
  headers.ip.saddr = headers.ip.daddr = htonl(INADDR_LOOPBACK);
  headers.tcp.source = headers.tcp.dest = htons(7471);
  headers.tcp.seq = htonl(1000);
  headers.tcp.doff = sizeof(tcphdr) / 4;
  headers.tcp.psh = 1;
  return headers;
}

void print_frame(std::span<const std::byte> frame) {
  Headers headers{};
  std::memcpy(&headers, frame.data(), sizeof headers);
  std::printf("frame with %zu bytes of payload, sequence number %u, TCP checksum %#06x%s\n",
              frame.size() - sizeof headers, ntohl(headers.tcp.seq), ntohs(headers.tcp.check),
              headers.tcp.psh != 0 ? ", PSH" : "");
}

}  // namespace

int main() try {
  const auto pd = vs::Context::open().create_pd();
  const auto sender = pd.create_qp({.type = vs::QpType::raw_packet, .max_tso_header = sizeof(Headers)});
  const auto receiver = pd.create_qp({.type = vs::QpType::raw_packet});
  sender.activate();
  receiver.activate();

  const auto flow = receiver.create_flow({.specs = {vs::EthernetSpec{.dst = receiver_mac}}});
  const auto inbox = pd.allocate(frame_count * ETH_FRAME_LEN);
  for (std::size_t offset = 0; offset < inbox.size(); offset += ETH_FRAME_LEN) {
    receiver.post_recv(inbox.slice(offset, ETH_FRAME_LEN), /*id=*/offset);
  }

  const auto headers = make_headers();
  const auto payload = pd.allocate(payload_size);
  sender.post_tso(payload.slice(), {.header = std::as_bytes(std::span(&headers, 1)), .mss = mss},
                  {.flags = vs::SendFlags::signaled | vs::SendFlags::ip_checksum});
  sender.send_cq().wait(5s).check();
  std::printf("one request of %zu bytes, at an MSS of %u\n", payload_size, mss);

  for (std::size_t count = 0; count < frame_count; ++count) {
    const auto completion = receiver.recv_cq().wait(5s).check();
    print_frame(inbox.bytes().subspan(completion.id(), completion.byte_len()));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "tso: %s\n", error.what());
  return 1;
}
