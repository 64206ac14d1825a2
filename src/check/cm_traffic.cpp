// The synchronous connection manager: listen, connect, exchange, disconnect.
#include <future>

#include "check/exchange.hpp"
#include "check/interfaces.hpp"
#include "check/traffic.hpp"
#include "support/format.hpp"
#include "verbsmith/cm/connection.hpp"

namespace verbsmith::check {
namespace {

End end_of(const Connection& connection, const Wait& deadline) {
  return {.pd = connection.pd(),
          .post_send = [=](const Slice& slice, auto id) { connection.qp().post_send(slice, {.id = id}); },
          .post_recv = [=](const Slice& slice, auto id) { connection.qp().post_recv(slice, id); },
          .next_sent = [=] { return connection.wait_send(deadline); },
          .next_received = [=] { return connection.wait_recv(deadline); }};
}

/// The client, then the server.
std::pair<Connection, Connection> connect_to_self(const SocketAddress& address, const Wait& deadline) {
  const ConnectionOptions options{.qp = {.capacity = {.max_send_wr = 1, .max_recv_wr = receive_depth}},
                                  .source = address};
  const Listener listener = Listener::bind(address, options);
  const Connection client = Connection::prepare(listener.address(), options, deadline);
  const Cancellation client_failed;
  auto server =
      std::async(std::launch::async, [&] { return listener.accept(deadline.cancelled_by(client_failed)); });
  try {
    client.establish({}, deadline);
  } catch (const Error&) {
    client_failed.cancel();
    try {
      server.get();
    } catch (const Error& error) {
      // The server's own failure is the cause of the client's.
      if (error.code() != std::errc::operation_canceled && error.code() != std::errc::timed_out) throw;
    }
    throw;
  }
  return {client, server.get()};
}

bool has_rc(const Context& context) {
  try {
    return static_cast<bool>(
        context.create_pd().create_qp({.capacity = {.max_send_wr = 1, .max_recv_wr = 1}}));
  } catch (const Error& error) {
    return error.code() != std::errc::operation_not_supported;
  }
}

Verdict explain_no_connection(const Target& target) {
  const Context context = target.device.open();
  if (!has_rc(context)) {
    return {Result::unsupported, "The device has no RC queue pairs, which connect and listen need."};
  }
  std::string advice;
  if (driver_name() != "soft") {
    advice = "Give its interface an address.";
    if (context.query_port(target.port).link_layer == IBV_LINK_LAYER_INFINIBAND) {
      advice += " That interface comes with `sudo modprobe ib_ipoib`.";
    }
  }
  return {Result::skipped, "No IP address of this host leads to this port.", advice};
}

}  // namespace

Verdict check_cm(const Target& target) {
  const SocketAddress address = local_address({target.device.name(), target.port});
  if (!address || !has_rc(target.device.open())) return explain_no_connection(target);
  const auto [client, server] = connect_to_self(address, target.deadline);
  const std::string done = exchange(end_of(client, target.deadline), end_of(server, target.deadline));
  client.disconnect();
  server.wait_disconnect(target.deadline);
  return {Result::passed, support::format("{}, at {}.", done, address.host())};
}

}  // namespace verbsmith::check
