// Unreliable datagrams: address handles, the route header, Q_Keys, the MTU and multicast.
#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

const SideOptions datagrams = {.qp = {.type = QpType::ud}};

class Datagram : public TwoSided {};
VERBSMITH_IN_BOTH_PLACEMENTS(Datagram);

TEST_P(Datagram, ArrivesBehindARouteHeaderThatLeadsBack) {
  run(
      datagrams,
      [](LinkedSide& side) {
        const AddressHandle route = side.pd.create_address_handle(side.peer);
        fill(side.bytes(0, 500), 1);
        side.qp.post_recv(side.memory.slice(4096));
        side.meet();
        side.qp.post_send_to(side.memory.slice(0, 500), route.to(side.peer.qp_num), {.immediate = 9});
        side.sent();
        EXPECT_EQ(side.received().byte_len(), grh_size + 500);
        EXPECT_TRUE(holds(side.bytes(4096 + grh_size, 500), 1));
      },
      [](LinkedSide& side) {
        side.qp.post_recv(side.memory.slice());
        side.meet();
        const Completion request = side.received();
        EXPECT_EQ(request.byte_len(), grh_size + 500);
        EXPECT_EQ(request.src_qp(), side.peer.qp_num);
        EXPECT_EQ(request.immediate(), 9U);
        EXPECT_ERROR(side.context.route_back(request, side.bytes(0, 39)), EINVAL, "40");
        const ibv_ah_attr back = side.context.route_back(request, side.memory.bytes());
        EXPECT_EQ(Gid::from_native(back.grh.dgid), side.peer.gid);
        const AddressHandle route = side.pd.create_address_handle(back);
        side.qp.post_send_to(side.memory.slice(grh_size, 500), route.to(request.src_qp()));
        side.sent();
      });
}

TEST_P(Datagram, WithAWrongQKeyOrQpNumberIsDroppedSilently) {
  run(
      datagrams,
      [](LinkedSide& side) {
        const AddressHandle route = side.pd.create_address_handle(side.peer);
        side.meet();
        side.qp.post_send_to({}, route.to(side.peer.qp_num, default_qkey + 1), {.immediate = 1});
        side.qp.post_send_to({}, route.to(side.peer.qp_num ^ 0x700), {.immediate = 2});
        side.qp.post_send_to({}, route.to(side.peer.qp_num), {.immediate = 3});
        for (int count = 0; count < 3; ++count) side.sent();
      },
      [](LinkedSide& side) {
        side.qp.post_recv(side.memory.slice());
        side.meet();
        EXPECT_EQ(side.received().immediate(), 3U);
      });
}

TEST_P(Datagram, MayFillTheMtuButNoMore) {
  run(
      datagrams,
      [](LinkedSide& side) {
        const AddressHandle route = side.pd.create_address_handle(side.peer);
        const std::size_t mtu = to_bytes(side.peer.mtu);
        fill(side.memory.bytes(), 2);
        side.meet();
        side.qp.post_send_to(side.memory.slice(0, mtu), route.to(side.peer.qp_num));
        side.sent();
        side.qp.post_send_to(side.memory.slice(0, mtu + 1), route.to(side.peer.qp_num));
        // The specification lets a device report success for a message that it does not send.
        const Status status = side.next_send().status();
        EXPECT_TRUE(status == Status::local_length_error || status == Status::success) << status;
        side.meet();
      },
      [](LinkedSide& side) {
        side.qp.post_recv(side.memory.slice());
        side.qp.post_recv(side.memory.slice());
        side.meet();
        const std::size_t mtu = to_bytes(side.peer.mtu);
        EXPECT_EQ(side.received().byte_len(), grh_size + mtu);
        EXPECT_TRUE(holds(side.bytes(grh_size, mtu), 2));
        side.meet();
        EXPECT_ERROR(side.qp.recv_cq().wait(moment), ETIMEDOUT);
      });
}

TEST_P(Datagram, NeedsRoomForItsRouteHeader) {
  // rxe drops such a datagram, and completes nothing.
  REQUIRE_FEATURE(!on_rxe());
  run(
      datagrams,
      [](LinkedSide& side) {
        const AddressHandle route = side.pd.create_address_handle(side.peer);
        fill(side.memory.bytes(), 3);
        side.meet();
        side.qp.post_send_to(side.memory.slice(0, 100), route.to(side.peer.qp_num));
        side.sent();
      },
      [](LinkedSide& side) {
        side.qp.post_recv(side.memory.slice(0, 100));
        side.meet();
        EXPECT_EQ(side.next_recv().status(), Status::local_length_error);
        EXPECT_TRUE(untouched(side.bytes(100, 100)));
      });
}

TEST_P(Datagram, ToAGroupReachesItsMembersUntilTheyLeave) {
  // rxe's multicast does not reach members on the sender's own host.
  REQUIRE_FEATURE(!on_rxe());
  static constexpr std::uint16_t lid = 0xc001;
  const Gid group = Gid::parse("239.1.2.3");
  run(
      datagrams,
      [&](LinkedSide& side) {
        const AddressHandle route = side.pd.create_address_handle(side.context.route_to(group, lid));
        side.qp.attach_multicast(group, lid);
        for (const unsigned round : {1, 2}) {
          side.qp.post_recv(side.memory.slice());
          side.meet();
          side.qp.post_send_to({}, route.to(multicast_qp_num), {.immediate = round});
          side.sent();
          EXPECT_EQ(side.received().immediate(), round);
        }
        side.meet();
      },
      [&](LinkedSide& side) {
        side.qp.post_recv(side.memory.slice());
        side.qp.post_recv(side.memory.slice());
        side.qp.attach_multicast(group, lid);
        side.meet();
        EXPECT_EQ(side.received().immediate(), 1U);
        side.qp.detach_multicast(group, lid);
        side.meet();
        side.meet();
        EXPECT_ERROR(side.qp.recv_cq().wait(moment), ETIMEDOUT);
      });
}

TEST(DatagramQp, LeavesItsGroupsWhenDestroyed) {
  Side side(datagrams);
  side.qp.activate();
  EXPECT_ERROR(side.qp.attach_multicast(Gid::parse("2001:db8::1"), 0xc001), EINVAL,
               "not a multicast address");
  side.qp.attach_multicast(Gid::parse("ff0e::1234"), 0xc001);
  EXPECT_NO_THROW(side.qp.close());
}

TEST(DatagramQp, RefusesARequestWithNoDestination) {
  const Side side({.qp = {.type = QpType::ud, .operations = Operations::send}});
  EXPECT_ERROR(side.qp.connect(side.qp.address()), EINVAL, "activate");
  side.qp.activate();
  EXPECT_ERROR(side.qp.post_send({}), EINVAL, "destination");
  EXPECT_ERROR(side.qp.post_send_to({}, {}), EINVAL, "destination");
  EXPECT_ERROR(side.qp.post(ibv_send_wr{.opcode = IBV_WR_SEND}), EINVAL, "destination");
  {
    auto batch = side.qp.batch();
    batch.send(side.memory.slice(0, 8));
    EXPECT_ERROR(batch.submit(), EINVAL, "destination");
  }
  RequestBuilder builder(side.qp);
  builder.start();
  builder.send();
  EXPECT_ERROR(builder.complete(), EINVAL, "destination");
  EXPECT_FALSE(builder.in_batch());
}

}  // namespace
}  // namespace verbsmith::test
