#include <numeric>
#include <vector>

#include "soft/fabric/faults/rule.hpp"
#include "soft/log.hpp"
#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

constexpr ConnectOptions hasty{.timeout = 8};

ibv_wc_status status_of_write(const Side& side) {
  side.qp.post_write(side.memory.slice(0, 8), side.remote);
  return side.next_send().native().status;
}

/// The numbers of those of `count` datagrams that arrive, in their order.
std::vector<std::uint32_t> arrivals(std::uint32_t count) {
  const Side side({.qp = {.type = QpType::ud, .capacity = {.max_recv_wr = 2 * count}}});
  side.qp.activate();
  const AddressHandle route = side.pd.create_address_handle(side.qp.address());
  for (std::uint32_t index = 0; index < 2 * count; ++index) side.qp.post_recv(side.memory.slice());
  for (std::uint32_t index = 1; index <= count; ++index) {
    side.qp.post_send_to({}, route.to(side.qp.number()), {.immediate = index});
    side.sent();
  }
  std::vector<std::uint32_t> numbers;
  while (const auto completion = side.qp.recv_cq().poll_one()) numbers.push_back(*completion->immediate());
  return numbers;
}

TEST(Faults, StrikeTheNthMessageAndOnlyWhileInForce) {
  Faults faults("drop:nth=2,count=2; duplicate:nth=5");
  EXPECT_EQ(arrivals(6), (std::vector<std::uint32_t>{1, 4, 5, 5, 6}));
  faults.close();
  EXPECT_EQ(faults.hits(), 3U);
  EXPECT_EQ(arrivals(6).size(), 6U);
}

TEST(Faults, AtARateRepeatForASeed) {
  const auto with_seed = [](std::uint64_t seed) {
    const Faults faults("drop:rate=0.25", seed);
    return arrivals(1000);
  };
  EXPECT_EQ(with_seed(1), with_seed(1));
  EXPECT_NE(with_seed(1), with_seed(2));
  EXPECT_NEAR(static_cast<double>(with_seed(1).size()), 750, 60);
}

TEST(Faults, ADelayedMessageIsNotOvertaken) {
  const Pair pair;
  const Faults faults("delay:ms=5,nth=1");
  for (std::uint32_t index = 0; index < 2; ++index) {
    pair.server.qp.post_recv(pair.server.memory.slice());
    pair.client.qp.post_send({}, {.immediate = index});
  }
  for (std::uint32_t index = 0; index < 2; ++index) EXPECT_EQ(pair.server.received().immediate(), index);
  EXPECT_EQ(faults.hits(), 1U);
}

TEST(Faults, LosingEveryMessageExhaustsTheRetries) {
  const Pair pair({.connect = {.timeout = 8, .retry_count = 3}});
  const Faults faults("drop");
  EXPECT_EQ(status_of_write(pair.client), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(faults.hits(), 4U);
}

TEST(Faults, ForcedRnrIsRetriedAndThenFails) {
  const Pair pair({.connect = {.rnr_retry = 2}});
  for (const auto& [rule, status] :
       {std::pair{"rnr:nth=1,count=2", IBV_WC_SUCCESS}, {"rnr", IBV_WC_RNR_RETRY_EXC_ERR}}) {
    const Faults faults(rule);
    pair.server.qp.post_recv(pair.server.memory.slice());
    pair.client.qp.post_send({});
    EXPECT_EQ(pair.client.next_send().native().status, status);
  }
}

TEST(Faults, TheNthOperationFailsAndTheRestAreFlushed) {
  const Pair pair;
  const Faults faults("fail:nth=2,op=write,status=REM_ACCESS_ERR");
  pair.client.qp.post_read(pair.client.memory.slice(0, 8), pair.client.remote);
  pair.client.sent();
  for (const auto status : {IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR}) {
    EXPECT_EQ(status_of_write(pair.client), status);
  }
}

TEST(Faults, AVerbFailsWithItsErrno) {
  const Side side;
  const Faults faults("verb:name=ibv_reg_mr,nth=2,errno=ENOMEM verb:name=ibv_post_recv,errno=EAGAIN");
  EXPECT_TRUE(side.pd.allocate(8));
  EXPECT_ERROR(side.pd.allocate(8), ENOMEM, "fault rule");
  EXPECT_TRUE(side.pd.allocate(8));
  EXPECT_ERROR(side.qp.post_recv({}), EAGAIN);
}

TEST(Faults, APortThatStaysDownFailsTheTraffic) {
  const Pair pair({.connect = hasty});
  Faults faults("port-down");
  EXPECT_EQ(wait_for_event(pair.server.context, EventType{IBV_EVENT_PORT_ERR}).port(), 1);
  EXPECT_EQ(pair.client.context.query_port().state, IBV_PORT_DOWN);
  EXPECT_EQ(status_of_write(pair.client), IBV_WC_RETRY_EXC_ERR);
  faults.close();
  wait_for_event(pair.server.context, EventType{IBV_EVENT_PORT_ACTIVE});
  EXPECT_EQ(pair.client.context.query_port().state, IBV_PORT_ACTIVE);
}

TEST(Faults, APortThatComesBackInTimeLosesNothing) {
  const Pair pair;
  const Faults faults("port-down:nth=1,ms=10");
  EXPECT_EQ(status_of_write(pair.client), IBV_WC_SUCCESS);
  wait_for_event(pair.client.context, EventType{IBV_EVENT_PORT_ACTIVE});
}

// In a process of its own: the connection manager's context would stay dead for the other tests.
TEST(Faults, ARemovedDeviceFlushesRefusesAndCanBeOpenedAnewOnceBack) {
  const Peer child(Placement::processes, [](const Line&) {
    const Pair pair;
    pair.server.qp.post_recv({});
    Faults faults("remove-device:after=1");
    wait_for_event(pair.client.context, EventType{IBV_EVENT_DEVICE_FATAL});
    EXPECT_EQ(pair.server.next_recv().native().status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_TRUE(devices().empty());
    faults.close();
    EXPECT_ERROR(pair.client.pd.allocate(8), EIO, "removed");
    EXPECT_EQ(status_of_write(Pair().client), IBV_WC_SUCCESS);
  });
}

struct Lossy : TwoSided {};

TEST_P(Lossy, RcStillDeliversEverythingOnceAndInOrder) {
  constexpr std::uint32_t rounds = 300;
  constexpr std::size_t size = 100'000;
  const Faults faults("drop:rate=0.05,op=any duplicate:rate=0.05,op=any", 7);
  run(
      {.connect = hasty, .size = 3 * size},
      [](LinkedSide& client) {
        fill(client.bytes(size, size), 1);
        for (std::uint32_t round = 0; round < rounds; ++round) {
          client.qp.post_fetch_add(client.memory.slice(0, 8), client.remote, 1);
          client.qp.post_write(client.memory.slice(size, size), client.remote.slice(size),
                               {.immediate = round});
          client.qp.post_read(client.memory.slice(2 * size, size), client.remote.slice(size));
          for (int request = 0; request < 3; ++request) client.sent();
          ASSERT_EQ(word_at(client.memory, 0), round);
        }
        EXPECT_TRUE(holds(client.bytes(2 * size, size), 1));
      },
      [](LinkedSide& server) {
        for (std::uint32_t round = 0; round < rounds; ++round) {
          server.qp.post_recv({});
          ASSERT_EQ(server.received().immediate(), round);
        }
      });
  EXPECT_GT(faults.hits(), rounds / 4);
}

VERBSMITH_IN_BOTH_PLACEMENTS(Lossy);

TEST(FaultRules, ThatAreBadSayWhatWouldBeRight) {
  for (const auto& [rule, hint] : {std::pair{"lose", "drop delay"},
                                   {"drop:rate=5", "0 to 1"},
                                   {"drop:rate=nan", "0 to 1"},
                                   {"drop:nth=0", "from 1"},
                                   {"drop:nth=1x", "'1x'"},
                                   {"drop:ms=1", "rate nth"},
                                   {"drop:rate", "no value"},
                                   {"drop:rate=", "no value"},
                                   {"drop:nth=1,nth=2", "twice"},
                                   {"drop:nth=1,rate=1", "neither"},
                                   {"drop:count=2", "needs nth"},
                                   {"delay", "needs ms"},
                                   {"fail:status=SUCCESS", "RETRY_EXC_ERR"},
                                   {"verb:name=ibv_nothing", "ibv_reg_mr"},
                                   {"port-down:port=2", "port 2"}}) {
    EXPECT_ERROR(Faults(rule), EINVAL, hint) << rule;
  }
  EXPECT_ERROR(Faults("drop:device=mlx5_9"), ENODEV, "soft0");
}

TEST(FaultRules, TakeNamesOrNumbers) {
  const auto rules = soft::parse_fault_rules(" fail:status=IBV_WC_REM_OP_ERR,qp=0x10;\nfail:status=12 ");
  ASSERT_EQ(rules.size(), 2U);
  EXPECT_EQ(rules[0].status, IBV_WC_REM_OP_ERR);
  EXPECT_EQ(rules[0].qp_number, 16U);
  EXPECT_EQ(rules[1].status, IBV_WC_RETRY_EXC_ERR);
}

template <typename Mistake>
std::string log_of(const SideOptions& options, Mistake mistake) {
  const Pair pair(options);
  ::setenv("VERBSMITH_LOG", "errors", 1);
  soft::start_log_from_environment();
  testing::internal::CaptureStderr();
  mistake(pair.client, pair.server);
  static_cast<void>(pair.client.next_send());
  ::unsetenv("VERBSMITH_LOG");
  soft::start_log_from_environment();
  return testing::internal::GetCapturedStderr();
}

TEST(Log, SaysWhatOnlyTheResponderKnows) {
  const auto write_at = [](std::uint64_t offset, std::uint32_t key_change) {
    return [=](const Side& client, const Side&) {
      client.qp.post_write(client.memory.slice(0, 8),
                           {client.remote.address + offset, 8, client.remote.rkey ^ key_change});
    };
  };
  const auto short_receive = [](const Side& client, const Side& server) {
    server.qp.post_recv(server.memory.slice(0, 4), 9);
    client.qp.post_send(client.memory.slice(0, 8));
  };
  for (const auto& [log, words] :
       {std::pair{log_of({.size = 4096}, write_at(4092, 0)), "covers 4096 bytes, the write ends at 4100"},
        {log_of({}, write_at(0, 1)), "is not the key of any region"},
        {log_of({.access = Access::local_write}, write_at(0, 0)), "lacks IBV_ACCESS_REMOTE_WRITE"},
        {log_of({.connect = {.access = Access::remote_read}}, write_at(0, 0)), "qp_access_flags lacks"},
        {log_of({}, short_receive), "wr_id 9: it holds 4 bytes, and 8 came"}}) {
    EXPECT_NE(log.find(words), std::string::npos) << log;
  }
  EXPECT_EQ(log_of({}, write_at(0, 0)), "");
}

}  // namespace
}  // namespace verbsmith::test
