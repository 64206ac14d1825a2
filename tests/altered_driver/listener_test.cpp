// What the kernel does to listeners: it takes loopback for a wildcard, and reports a bond's failover.
#include "altered_driver/altered.hpp"

namespace verbsmith::test {
namespace {

class OpenLoopback : public Altered {
 protected:
  void SetUp() override {
    Altered::SetUp();
    table().cm.bind_addr = [](rdma_cm_id* id, sockaddr* address) {
      const SocketAddress asked(address);
      const int result = soft.cm.bind_addr(id, SocketAddress::resolve("::", asked.port()).native());
      const SocketAddress shown = SocketAddress::resolve(asked.host(), ntohs(soft.cm.get_src_port(id)));
      std::memcpy(&id->route.addr.src_storage, shown.native(), sizeof(sockaddr_storage));
      return result;
    };
  }

  /// Each request keeps its addresses, but its path leads to another host.
  static void make_requests_remote() {
    table().cm.get_cm_event = [](rdma_event_channel* channel, rdma_cm_event** event) {
      const int result = soft.cm.get_cm_event(channel, event);
      if (result == 0 && (*event)->listen_id != nullptr) (*event)->id->route.path_rec->dgid.raw[1] ^= 0x55;
      return result;
    };
  }

  /// Whether both kinds of listener at `listening` take a client of `host`. They must agree.
  static bool admits(const char* listening, const char* host) {
    const Listener listener = Listener::bind(listening, 0);
    const Server server = listen(listening, 0);
    const bool by_listener =
        is_accepted([&](const Wait& wait) { return listener.accept(wait); },
                    [&] { return Connection::connect(host, listener.port(), patience); });
    const bool by_server = is_accepted([&](const Wait& wait) { return server.accept(wait); },
                                       [&] { return verbsmith::connect(host, server.port(), patience); });
    EXPECT_EQ(by_listener, by_server) << listening << " and " << host;
    return by_listener;
  }

 private:
  template <typename Accept, typename Connect>
  static bool is_accepted(Accept accept, Connect connect) {
    const Cancellation refused;
    decltype(connect()) client;
    decltype(connect()) accepted;
    std::jthread accepting(
        [&] { fails([&] { accepted = accept(Wait(patience).cancelled_by(refused)); }, ECANCELED); });
    try {
      client = connect();
    } catch (const Rejected& rejected) {
      EXPECT_THAT(rejected.private_data().text(), testing::HasSubstr("only at a loopback address"));
      refused.cancel();
    }
    accepting.join();
    return static_cast<bool>(accepted);
  }
};

TEST_F(OpenLoopback, OnlyRequestsToItsOwnAddressGetThrough) {
  EXPECT_TRUE(admits("127.0.0.1", "127.0.0.1"));
  EXPECT_TRUE(admits("127.0.0.2", "127.0.0.2"));
  EXPECT_TRUE(admits("::ffff:127.0.0.1", "127.0.0.1"));
  EXPECT_FALSE(admits("127.0.0.1", "127.0.0.2"));
  EXPECT_FALSE(admits("::ffff:127.0.0.1", "127.0.0.2"));
  EXPECT_FALSE(admits("::1", "127.0.0.1"));
}

TEST_F(OpenLoopback, AnotherHostCannotJustClaimLoopbackAddresses) {
  make_requests_remote();
  EXPECT_FALSE(admits("127.0.0.1", "127.0.0.1"));
  EXPECT_TRUE(admits("0.0.0.0", "127.0.0.1"));
}

class Failover : public Altered {
 protected:
  void SetUp() override {
    Altered::SetUp();
    listens = 0;
    table().cm.listen = [](rdma_cm_id* id, int backlog) {
      const int result = soft.cm.listen(id, backlog);
      ++listens;
      return result;
    };
    table().cm.get_cm_event = [](rdma_event_channel* channel, rdma_cm_event** event) {
      const int result = soft.cm.get_cm_event(channel, event);
      if (result == 0 && abi::type_of(**event) == abi::addrinfo_resolved) {
        (*event)->event = RDMA_CM_EVENT_ADDR_CHANGE;
      }
      return result;
    };
  }

  /// A look-up makes the event that is then passed off as ADDR_CHANGE.
  static void fail_over(const CmId& id) {
    ASSERT_EQ(soft.cm.resolve_addrinfo(id.native(), "127.0.0.1", "1", nullptr), 0);
  }

  static inline int listens = 0;
};

TEST_F(Failover, AListenerBindsAgainAndKeepsItsPortAndOptions) {
  const Listener listener = Listener::bind("127.0.0.1", 0);
  const SocketAddress address = listener.address();
  const int descriptor = listener.fd();
  listener.id().set_type_of_service(96);
  static const rdma_cm_id* given_the_class = nullptr;
  table().cm.set_option = [](rdma_cm_id* id, int level, int name, void* value, std::size_t size) {
    if (name == RDMA_OPTION_ID_TOS && *static_cast<std::uint8_t*>(value) == 96) given_the_class = id;
    return soft.cm.set_option(id, level, name, value, size);
  };
  fail_over(listener.id());
  EXPECT_ERROR(listener.accept(std::chrono::milliseconds(1)), ETIMEDOUT);
  EXPECT_EQ(listens, 2);
  EXPECT_EQ(listener.address(), address);
  EXPECT_EQ(listener.fd(), descriptor);
  const Ends ends = connect_to(listener);
  expect_delivery(ends.client.qp(), ends.server.qp());
  EXPECT_EQ(given_the_class, listener.id().native());
}

TEST_F(Failover, SoDoesAServer) {
  const Server server = listen("127.0.0.1", 0);
  fail_over(server.id());
  EXPECT_FALSE(server.try_accept());
  EXPECT_EQ(listens, 2);
  const auto accepting = in_thread([&] { server.accept(patience).send("again"); });
  EXPECT_EQ(verbsmith::connect("127.0.0.1", server.port(), patience).recv(patience).text(), "again");
}

TEST_F(Failover, OneThatCannotBindAgainSaysSo) {
  const Server server = listen("127.0.0.1", 0);
  const Listener listener = Listener::bind("127.0.0.1", 0);
  table().cm.bind_addr = [](rdma_cm_id*, sockaddr*) {
    errno = EADDRNOTAVAIL;
    return -1;
  };
  fail_over(server.id());
  fail_over(listener.id());
  EXPECT_ERROR(server.accept(patience), EADDRNOTAVAIL, "again, after its interface has changed");
  EXPECT_ERROR(server.accept(patience), ENODEV, "has lost");
  EXPECT_ERROR(listener.accept(patience), EADDRNOTAVAIL, "again, after its interface has changed");
  EXPECT_TRUE(listener.id().has_ended());
}

TEST_F(Failover, ARawIdOnlyGetsTheEvent) {
  const CmChannel channel = CmChannel::create();
  const CmId id = channel.create_id();
  id.bind(own_address());
  id.listen();
  fail_over(id);
  EXPECT_EQ(channel.wait(patience).type, CmEventType::address_change);
  EXPECT_EQ(listens, 1);
}

}  // namespace
}  // namespace verbsmith::test
