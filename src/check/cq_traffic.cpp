// Extended completion queues over UD, RC and XRC, on ordinary contexts and on those of mlx5's direct verbs.
#include <sys/mman.h>

#include <bit>
#include <thread>

#include "check/exchange.hpp"
#include "check/traffic.hpp"
#include "support/descriptor.hpp"
#include "support/format.hpp"
#include "verbsmith/extended_completion_queue.hpp"
#include "verbsmith/mlx5/device.hpp"
#include "verbsmith/queue_pair.hpp"

namespace verbsmith::check {
namespace {

using enum Result;
using namespace std::chrono_literals;

Completion next_entry(const ExtendedCompletionQueue& cq, const Wait& deadline, std::string_view what) {
  for (;;) {
    for (const CompletionView entry : cq.poll()) return entry.check().copy();
    if (deadline.expired()) throw std::runtime_error(support::format("timed out waiting for {}", what));
    std::this_thread::sleep_for(50us);
  }
}

/// What each end has, in a context of its own.
struct Side {
  Context context;
  ProtectionDomain pd = context.create_pd();
  ExtendedCompletionQueue sends = context.create_extended_cq(receive_depth);
  ExtendedCompletionQueue receives = context.create_extended_cq(receive_depth);

  [[nodiscard]] QueuePair create_qp(QpType type) const {
    const bool only_sends = type == QpType::xrc_send;
    return pd.create_qp({.type = type,
                         .send_cq = sends,
                         .recv_cq = only_sends ? ExtendedCompletionQueue() : receives,
                         .capacity = {.max_send_wr = 1, .max_recv_wr = only_sends ? 0 : receive_depth}});
  }

  template <typename ReceiveQueue>
  [[nodiscard]] End end(const ReceiveQueue& queue, const decltype(End::post_send)& send,
                        const Wait& deadline) const {
    return {.pd = pd,
            .post_send = send,
            .post_recv = [=](const Slice& slice, auto id) { queue.post_recv(slice, id); },
            .next_sent = [=, this] { return next_entry(sends, deadline, "the send to complete"); },
            .next_received = [=, this] { return next_entry(receives, deadline, "the message to arrive"); }};
  }
};

void connect(const QueuePair& one, const QueuePair& other, std::uint8_t port) {
  one.connect(other.address({port}), {.source = {port}});
  other.connect(one.address({port}), {.source = {port}});
}

/// Why the device cannot do it, if it cannot. Any later refusal is a failure, whatever its errno.
std::optional<Verdict> lack_of(QpType type, const Target& target) {
  if (target.device.transport() == Transport::iwarp) {
    return Verdict{unsupported, "iWARP connects only through the connection manager."};
  }
  const Context context = target.device.open();
  if (type == QpType::xrc_send && !has(context.features(), DeviceFeatures::xrc)) {
    return Verdict{unsupported, "The device has no XRC."};
  }
  try {
    std::ignore = Side{context}.create_qp(type);
  } catch (const Error& error) {
    if (error.code() != std::errc::operation_not_supported &&
        error.code() != std::errc::function_not_supported)
      throw;
    return Verdict{unsupported, error.what()};
  }
  return std::nullopt;
}

std::string exchange_over_rc(const Side& client, const Side& server, const Target& target) {
  const QueuePair client_qp = client.create_qp(QpType::rc);
  const QueuePair server_qp = server.create_qp(QpType::rc);
  connect(client_qp, server_qp, target.port);
  const auto end_of = [&](const Side& side, const QueuePair& qp) {
    return side.end(
        qp, [=](const Slice& slice, auto id) { qp.post_send(slice, {.id = id}); }, target.deadline);
  };
  return exchange(end_of(client, client_qp), end_of(server, server_qp));
}

XrcDomain open_domain_on_a_file(const Context& context) {
  const auto file =
      support::Descriptor::unmarked([] { return ::memfd_create("verbsmith-check", MFD_CLOEXEC); });
  if (!file) throw Error(errno, "cannot create a file for the XRC domain");
  return context.open_xrc_domain(file.number());
}

struct XrcSide {
  Side side;
  XrcDomain domain = open_domain_on_a_file(side.context);
  SharedReceiveQueue queue =
      side.pd.create_srq({.max_wr = receive_depth, .xrc_domain = domain, .cq = side.receives});
  QueuePair sender = side.create_qp(QpType::xrc_send);
  QueuePair receiver = domain.create_qp();
};

}  // namespace

Verdict check_cq_over_ud(const Target& target) {
  if (const auto lack = lack_of(QpType::ud, target)) return *lack;
  const Side client{target.device.open()};
  const Side server{target.device.open()};
  const QueuePair client_qp = client.create_qp(QpType::ud);
  const QueuePair server_qp = server.create_qp(QpType::ud);
  const Source source{target.port};
  const auto end_of = [&](const Side& side, const QueuePair& qp, const QueuePair& peer) {
    qp.activate({.port = target.port});
    const AddressHandle route = side.pd.create_address_handle(peer.address(source), source);
    const auto send = [=](const Slice& slice, auto id) {
      qp.post_send_to(slice, route.to(peer.number()), {.id = id});
    };
    return side.end(qp, send, target.deadline);
  };
  const MessageShape datagrams{.largest = to_bytes(client_qp.address(source).mtu), .headroom = grh_size};
  return {
      passed,
      exchange(end_of(client, client_qp, server_qp), end_of(server, server_qp, client_qp), datagrams) + "."};
}

Verdict check_cq_over_rc(const Target& target) {
  if (const auto lack = lack_of(QpType::rc, target)) return *lack;
  return {passed, exchange_over_rc({target.device.open()}, {target.device.open()}, target) + "."};
}

Verdict check_cq_over_xrc(const Target& target) {
  if (const auto lack = lack_of(QpType::xrc_send, target)) return *lack;
  const XrcSide client{{target.device.open()}};
  const XrcSide server{{target.device.open()}};
  const auto end_of = [&](const XrcSide& own, const XrcSide& peer) {
    connect(own.sender, peer.receiver, target.port);
    const auto send = [&, remote_srq = peer.queue.number()](const Slice& slice, auto id) {
      own.sender.post_send(slice, {.id = id, .remote_srq = remote_srq});
    };
    return own.side.end(own.queue, send, target.deadline);
  };
  return {passed, exchange(end_of(client, server), end_of(server, client)) + "."};
}

Verdict check_mlx5(const Target& target) {
  if (!mlx5::is_supported(target.device)) return {unsupported, "It is not an mlx5 device."};
  const Side client{mlx5::open(target.device)};
  const Side server{mlx5::open(target.device)};
  const int groups = std::popcount(static_cast<std::uint64_t>(mlx5::query_device(client.context).comp_mask));
  return {passed, support::format("{}, on contexts that report {} groups of capabilities.",
                                  exchange_over_rc(client, server, target), groups)};
}

}  // namespace verbsmith::check
