// TCP segmentation offload: one request, whose frames a second QP of the same port catches.
#include <arpa/inet.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstring>

#include "check/exchange.hpp"
#include "check/interfaces.hpp"
#include "check/traffic.hpp"
#include "support/format.hpp"
#include "verbsmith/memory_region.hpp"
#include "verbsmith/protection_domain.hpp"
#include "verbsmith/queue_pair.hpp"

namespace verbsmith::check {
namespace {

using enum Result;
using support::format;
using Bytes = std::span<const std::byte>;

constexpr std::uint16_t mss = 1000;
constexpr std::uint32_t largest_payload = 8501;  // the last frame is short, and odd for the checksum's sake
constexpr std::uint8_t congestion_window_reduced = 0x80;

struct [[gnu::packed]] Headers {
  ether_header ethernet;
  iphdr ip;
  tcphdr tcp;
};

Bytes bytes_of(const Headers& headers) { return std::as_bytes(std::span(&headers, 1)); }

/// From the port to itself, between IP addresses that no other host accepts. The TCP ports hold the
/// receiver's QP number, which keeps checks that run at once apart.
Headers make_headers(const MacAddress& own, std::uint32_t qp_num) {
  Headers headers{};
  std::memcpy(headers.ethernet.ether_dhost, own.data(), own.size());
  std::memcpy(headers.ethernet.ether_shost, own.data(), own.size());
  headers.ethernet.ether_type = htons(ETHERTYPE_IP);
  headers.ip.version = IPVERSION;
  headers.ip.ihl = sizeof(iphdr) / 4;
  headers.ip.id = htons(1);
  headers.ip.ttl = 1;
  headers.ip.protocol = IPPROTO_TCP;
  headers.ip.saddr = headers.ip.daddr = htonl(INADDR_LOOPBACK);
  headers.tcp.th_sport = htons(qp_num >> 16U);
  headers.tcp.th_dport = htons(qp_num & 0xffffU);
  headers.tcp.th_seq = htonl(1);
  headers.tcp.th_off = sizeof(tcphdr) / 4;
  headers.tcp.th_flags = TH_ACK | TH_PUSH | TH_FIN | congestion_window_reduced;
  return headers;
}

/// Takes nothing from the kernel's own traffic.
FlowOptions only_frames_like(const Headers& headers, const MacAddress& own, std::uint8_t port) {
  return {.port = port,
          .specs = {
              EthernetSpec{.dst = own, .src = own}, Ipv4Spec{.src = INADDR_LOOPBACK, .dst = INADDR_LOOPBACK},
              TcpSpec{.src_port = ntohs(headers.tcp.th_sport), .dst_port = ntohs(headers.tcp.th_dport)}}};
}

/// The Internet checksum of `bytes` and of the words that add up to `sum`, in network byte order.
std::uint16_t checksum(Bytes bytes, std::uint32_t sum = 0) {
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    sum += std::to_integer<std::uint32_t>(bytes[at]) << (at % 2 == 0 ? 8U : 0U);
  }
  while (sum > 0xffff) sum = (sum & 0xffffU) + (sum >> 16U);
  return htons(~sum);
}

std::vector<std::byte> expected_frame(Headers headers, Bytes payload, std::uint32_t index,
                                      bool with_checksums) {
  const std::size_t offset = std::size_t{index} * mss;
  const Bytes part = payload.subspan(offset, std::min<std::size_t>(mss, payload.size() - offset));
  const std::size_t tcp_size = sizeof(tcphdr) + part.size();
  headers.ip.tot_len = htons(sizeof(iphdr) + tcp_size);
  headers.ip.id = htons(ntohs(headers.ip.id) + index);
  headers.tcp.th_seq = htonl(ntohl(headers.tcp.th_seq) + offset);
  if (index != 0) headers.tcp.th_flags &= ~congestion_window_reduced;
  if (offset + part.size() != payload.size()) headers.tcp.th_flags &= ~(TH_PUSH | TH_FIN);

  std::vector<std::byte> frame(sizeof headers + part.size());
  std::memcpy(frame.data(), &headers, sizeof headers);
  std::ranges::copy(part, frame.begin() + sizeof headers);
  if (with_checksums) {
    // The pseudo-header's two addresses lie just before the TCP header.
    const Bytes addresses_and_tcp = Bytes(frame).last(2 * sizeof(in_addr) + tcp_size);
    headers.tcp.th_sum = checksum(addresses_and_tcp, IPPROTO_TCP + tcp_size);
    headers.ip.check = checksum(Bytes(frame).subspan(sizeof(ether_header), sizeof(iphdr)));
    std::memcpy(frame.data(), &headers, sizeof headers);
  }
  return frame;
}

Verdict segment(const Target& target, const Context& context, const MacAddress& own, std::uint32_t size) {
  const std::uint32_t frames = (size + mss - 1) / mss;
  const bool with_checksums = has(context.features(), DeviceFeatures::raw_ip_checksum);
  // An mlx5 card returns a frame only to a context other than the sender's.
  const ProtectionDomain sending = context.create_pd();
  const ProtectionDomain receiving = target.device.open().create_pd();
  const MemoryRegion payload = sending.allocate(size);
  const MemoryRegion inbox = receiving.allocate(std::size_t{frames} * ETH_FRAME_LEN);
  const QpCapacity capacity{.max_send_wr = 1, .max_recv_wr = frames};
  QueuePair sender;
  try {
    sender = sending.create_qp(
        {.type = QpType::raw_packet, .capacity = capacity, .max_tso_header = sizeof(Headers)});
  } catch (const Error& error) {
    if (error.code() != std::errc::operation_not_permitted) throw;
    return {skipped, "Raw packet QPs need CAP_NET_RAW.", "Run the check as root."};
  }
  const QueuePair receiver = receiving.create_qp({.type = QpType::raw_packet, .capacity = capacity});
  sender.activate({.port = target.port});
  receiver.activate({.port = target.port});

  const Headers headers = make_headers(own, receiver.number());
  const Flow flow = receiver.create_flow(only_frames_like(headers, own, target.port));
  for (std::size_t index = 0; index < frames; ++index) {
    receiver.post_recv(inbox.slice(index * ETH_FRAME_LEN, ETH_FRAME_LEN), index);
  }
  fill_pattern(payload.bytes(), 0);
  sender.post_tso(
      payload.slice(), {.header = bytes_of(headers), .mss = mss},
      {.flags = SendFlags::signaled | (with_checksums ? SendFlags::ip_checksum : SendFlags::none)});
  expect_completion(sender.send_cq().wait(target.deadline), CompletionOpcode::tso, 0);

  for (std::uint32_t index = 0; index < frames; ++index) {
    try {
      const Completion arrival = receiver.recv_cq().wait(target.deadline);
      expect_completion(arrival, CompletionOpcode::recv, index);
      expect_bytes(inbox.bytes().subspan(std::size_t{index} * ETH_FRAME_LEN, arrival.byte_len()),
                   expected_frame(headers, payload.bytes(), index, with_checksums));
    } catch (const std::exception& error) {
      if (index == 0 && target.deadline.expired() && driver_name() != "soft") {
        return {warning,
                "The request completed, but no frame came back to be checked. Not every card returns frames "
                "that it sends to itself."};
      }
      throw std::runtime_error(format("In frame {} of {}: {}", index + 1, frames, error.what()));
    }
  }
  return {passed,
          format("{} bytes in {} frames, {} checksums.", size, frames, with_checksums ? "with" : "without")};
}

}  // namespace

Verdict check_tso(const Target& target) {
  const Context context = target.device.open();
  const ibv_device_attr_ex device = context.query_device_ex();
  const ibv_tso_caps& caps = device.tso_caps;
  if (caps.max_tso == 0 || !ibv_is_qpt_supported(caps.supported_qpts, IBV_QPT_RAW_PACKET)) {
    return {unsupported, "The device has no TSO on raw packet QPs."};
  }
  if (context.query_port(target.port).link_layer != IBV_LINK_LAYER_ETHERNET) {
    return {unsupported, "The port is not Ethernet."};
  }
  if (!has(context.features(), DeviceFeatures::flow_steering)) {
    return {skipped, "The device has no flow steering, with which to catch the frames."};
  }
  const auto own = mac_address(context.pick_gid(target.port).interface_index);
  if (!own) return {skipped, "The port's MAC address is unknown, and no frame may go to another."};
  const auto receivable = std::uint64_t{mss} * device.orig_attr.max_qp_wr;
  return segment(target, context, *own, std::min<std::uint64_t>({largest_payload, caps.max_tso, receivable}));
}

}  // namespace verbsmith::check
