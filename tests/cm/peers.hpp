// What the connection manager's tests share: the device's address, and connected peers.
#pragma once

#include <arpa/inet.h>
#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <thread>

#include "support/peers.hpp"

namespace verbsmith::test {

/// An IPv4 address of the first device.
inline std::string own_host() {
  if (on_soft_engine()) return "127.0.0.1";
  const Gid gid = Context::open().pick_gid().gid;
  std::array<char, INET_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET, &gid.bytes[12], text.data(), text.size());
}

inline SocketAddress own_address(std::uint16_t port = 0) { return SocketAddress::resolve(own_host(), port); }

/// A thread whose exception fails the test.
inline std::jthread in_thread(std::function<void()> body) {
  return std::jthread([body = std::move(body)] { EXPECT_NO_THROW(body()); });
}

struct Ends {
  Connection client;
  Connection server;
};

inline Ends connect_to(const Listener& listener, const std::string& host = own_host(),
                       const ConnectionOptions& options = {}) {
  Ends pair;
  auto accepting = in_thread([&] { pair.server = listener.accept(patience); });
  pair.client = Connection::connect(host, listener.port(), options, patience);
  accepting.join();
  return pair;
}

inline Ends connected_pair() { return connect_to(Listener::bind(own_host(), 0)); }

/// Sends one message and checks that it arrives.
inline void expect_delivery(const QueuePair& from, const QueuePair& to) {
  const auto source = from.pd().allocate(16);
  const auto target = to.pd().allocate(16);
  std::ranges::fill(source.bytes(), std::byte{0x5a});
  to.post_recv(target.slice());
  from.post_send(source.slice());
  EXPECT_TRUE(from.send_cq().wait(patience).ok());
  EXPECT_EQ(to.recv_cq().wait(patience).check().byte_len(), 16U);
  EXPECT_THAT(target.bytes(), ::testing::Each(std::byte{0x5a}));
}

}  // namespace verbsmith::test
