#include "cm/peers.hpp"

namespace verbsmith::test {
namespace {

TEST(SocketAddress, ReadsAndPrintsBothFamilies) {
  EXPECT_EQ(to_string(SocketAddress::resolve("192.0.2.7", 80, {.numeric = true})), "192.0.2.7:80");
  EXPECT_EQ(to_string(SocketAddress::resolve("::1", "65535", {.numeric = true})), "[::1]:65535");
  EXPECT_EQ(SocketAddress::resolve("fe80::1%lo", 1, {.numeric = true}).host(), "fe80::1%lo");
  EXPECT_TRUE(SocketAddress::resolve("", 1, {.passive = true}).is_wildcard());
  EXPECT_EQ(SocketAddress::resolve("", 1).host(), "127.0.0.1");
  EXPECT_EQ(to_string(SocketAddress()), "no address");
}

TEST(BadInput, ANameThatDoesNotResolve) {
  EXPECT_ERROR(SocketAddress::resolve("no-such-host", 1, {.numeric = true}), ENXIO, "'no-such-host'");
  EXPECT_ERROR(SocketAddress::resolve("127.0.0.1", "no-such-service"), ENXIO, "'no-such-service'");
}

TEST(BadInput, APortOutOfRange) {
  for (const char* port : {"65536", "-1", "+70000", "99999999999999999999"}) {
    EXPECT_ERROR(SocketAddress::resolve("127.0.0.1", port), EINVAL, port);
  }
}

TEST(BadInput, APortInUse) {
  const std::string host = own_host();
  for (const auto& [first, second] : {std::pair<std::string, std::string>{host, host},
                                      {host, "0.0.0.0"},
                                      {host, "::"},
                                      {"0.0.0.0", "0.0.0.0"},
                                      {"0.0.0.0", host},
                                      {"::", host}}) {
    auto listener = Listener::bind(first, 0);
    const std::uint16_t port = listener.port();
    const auto bind_again = [&, &other = second] { return Listener::bind(other, port); };
    EXPECT_ERROR(bind_again(), any_errno, "in use") << first << " and " << second;
    listener.close();
    EXPECT_EQ(bind_again().port(), port);
  }
}

TEST(BadInput, NobodyListens) {
  const CmId bound = CmId::create();
  bound.bind(own_address());
  const SocketAddress address = bound.local_address();
  EXPECT_ERROR(Connection::connect(own_host(), address.port(), patience), ECONNREFUSED,
               "nobody listens at " + to_string(address));
}

TEST(BadInput, AnAddressOnAnotherHost) {
  if (!on_soft_engine()) GTEST_SKIP() << "a real device would look for the host";
  EXPECT_ERROR(Connection::connect("203.0.113.9", 7471, patience), EHOSTUNREACH, "203.0.113.9");
  if (driver_name() != "soft") return;  // no explanation passes through librdmacm's interface
  EXPECT_ERROR(Connection::connect("203.0.113.9", 7471, patience), EHOSTUNREACH,
               "203.0.113.9 is on another host");
  EXPECT_ERROR(Listener::bind("203.0.113.9", 7471), EADDRNOTAVAIL, "not an address of this host");
}

TEST(BadInput, TooMuchPrivateDataLeavesTheStepToBeRepeated) {
  const auto listener = Listener::bind(own_host(), 0);
  const auto client = Connection::prepare(listener.address(), {}, patience);
  const auto with_bytes = [](std::size_t size) { return ConnectionParameters{std::string(size, 'x')}; };
  EXPECT_ERROR(client.establish(with_bytes(57)), EINVAL, "the limit for a request is 56");
  EXPECT_ERROR(client.establish(with_bytes(256)), EINVAL, "256 bytes");
  auto connecting = in_thread([&] { client.establish(with_bytes(56), patience); });
  const auto server = listener.next_request(patience);
  EXPECT_ERROR(server.reject(std::string(149, 'x')), EINVAL, "148");
  EXPECT_ERROR(server.establish(with_bytes(197)), EINVAL, "196");
  server.establish(with_bytes(196), patience);
  connecting.join();
  EXPECT_EQ(server.private_data().text(), std::string(56, 'x'));
  EXPECT_EQ(client.private_data().text(), std::string(196, 'x'));
}

TEST(BadInput, ParametersOutOfRange) {
  const auto client = Connection::prepare(own_address(1), {}, patience);
  EXPECT_ERROR(client.establish({.retry_count = 8}), EINVAL, "retry_count is 8");
  EXPECT_ERROR(client.establish({.initiator_depth = 254}), EINVAL, "limit");
}

TEST(BadInput, StepsOutOfOrder) {
  const CmId id = CmId::create();
  EXPECT_ERROR(id.resolve_route(), EINVAL, "route");
  EXPECT_ERROR(id.connect(), EINVAL, "resolve");
  EXPECT_ERROR(id.accept(), EINVAL, "request");
  EXPECT_ERROR(id.reject(), EINVAL, "reject");
  EXPECT_ERROR(id.disconnect(), EINVAL, "disconnect");
  EXPECT_ERROR(id.create_qp(), EINVAL, "no device");
  EXPECT_ERROR(id.next_request(), EINVAL, "not listening");
  EXPECT_ERROR(id.wait_recv(), EINVAL, "no QP");
  id.bind(own_address());
  EXPECT_ERROR(id.create_qp({.type = QpType::ud}), EINVAL, "tcp");
  id.create_qp();
  EXPECT_ERROR(id.create_qp(), EINVAL, "already");
}

TEST(BadInput, AFailedCompletionNamesThePeer) {
  const Ends pair = connected_pair();
  const auto region = pair.client.pd().allocate(8);
  pair.client.qp().post_write(region.slice(), region.remote());
  EXPECT_ERROR(pair.client.wait_send(patience), IBV_WC_REM_ACCESS_ERR, to_string(pair.client.peer_address()));
}

}  // namespace
}  // namespace verbsmith::test
