// What the responder's application learns of each class of error.
#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

/// Passes over the event that a connection's first message raises.
ibv_event_type failure_event(const Side& side) {
  for (;;) {
    const ibv_event_type type = side.context.wait_event(patience).native().event_type;
    if (type != IBV_EVENT_COMM_EST) return type;
  }
}

TEST(ResponderStatus, AQpWithoutResponderResourcesServesNoReadOrAtomic) {
  for (const bool is_read : {true, false}) {
    Side client;
    Side server;
    client.qp.connect(server.qp.address());
    server.qp.connect(client.qp.address(), {.max_rd_atomic = 0});
    const Slice local = client.memory.slice(0, 8);
    const RemoteSlice remote = server.memory.remote();
    client.qp.post_write(local, remote);
    client.sent();
    is_read ? client.qp.post_read(local, remote) : client.qp.post_fetch_add(local, remote, 1);
    EXPECT_EQ(client.next_send().status(), Status::remote_invalid_request);
    EXPECT_EQ(word_at(server.memory, 0), 0U);
    if (!on_rxe()) {  // it raises no events for failed requests
      EXPECT_EQ(failure_event(server), IBV_EVENT_QP_ACCESS_ERR);
    }
  }
}

TEST(ResponderStatus, AShortWriteWithImmediateAndABadKeyFailsItsReceive) {
  const Pair pair;
  pair.server.qp.post_recv({}, 1);
  pair.server.qp.post_recv({}, 2);
  pair.client.qp.post_write(pair.client.memory.slice(0, 8), with_wrong_key(pair.client.remote),
                            {.immediate = 5});
  EXPECT_EQ(pair.client.next_send().status(), Status::remote_access_error);
  const Completion failed = pair.server.next_recv();
  EXPECT_EQ(failed.id(), 1U);
  // rxe gives the receive the requester's status.
  EXPECT_EQ(failed.native().status, on_rxe() ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_ACCESS_ERR);
  EXPECT_EQ(pair.server.next_recv().status(), Status::flushed);
}

TEST(ResponderStatus, ALongOneFailsBeforeItHasConsumedAReceive) {
  const Pair pair;
  pair.server.qp.post_recv({});
  pair.client.qp.post_write(pair.client.memory.slice(), with_wrong_key(pair.client.remote), {.immediate = 5});
  EXPECT_EQ(pair.client.next_send().status(), Status::remote_access_error);
  EXPECT_EQ(pair.server.next_recv().status(), Status::flushed);
  if (!on_rxe()) {
    EXPECT_EQ(failure_event(pair.server), IBV_EVENT_QP_ACCESS_ERR);
  }
}

TEST(ResponderStatus, InvalidatingABadKeyFailsTheReceiveAlone) {
  const Pair pair;
  pair.server.qp.post_recv(pair.server.memory.slice());
  ibv_send_wr request{.opcode = IBV_WR_SEND_WITH_INV, .send_flags = IBV_SEND_SIGNALED};
  request.invalidate_rkey = with_wrong_key(pair.client.remote).rkey;
  ibv_send_wr* bad = nullptr;
  ASSERT_EQ(ibv_post_send(pair.client.qp.native(), &request, &bad), 0);
  EXPECT_EQ(pair.server.next_recv().status(), Status::remote_invalid_request);
  EXPECT_EQ(pair.client.next_send().status(), Status::success);
}

TEST(ResponderStatus, ASendCutToAnotherMtuFailsItsReceive) {
  Side client;
  Side server;
  client.qp.connect(server.qp.address(), {.mtu = Mtu{IBV_MTU_1024}});
  server.qp.connect(client.qp.address(), {.mtu = Mtu{IBV_MTU_256}});
  server.qp.post_recv(server.memory.slice());
  client.qp.post_send(client.memory.slice(0, 4096));
  EXPECT_EQ(client.next_send().status(), Status::remote_invalid_request);
  EXPECT_EQ(server.next_recv().status(), Status::remote_invalid_request);
}

TEST(ResponderStatus, AMisalignedAtomicIsAnAccessViolationAndAForbiddenWriteAnInvalidRequest) {
  if (on_rxe()) GTEST_SKIP() << "rxe raises no events for failed requests";
  const Pair atomic;
  atomic.client.qp.post_fetch_add(atomic.client.memory.slice(0, 8), atomic.client.remote.slice(4), 1);
  EXPECT_EQ(failure_event(atomic.server), IBV_EVENT_QP_ACCESS_ERR);
  const Pair write({.connect = {.access = Access::remote_read}});
  write.client.qp.post_write(write.client.memory.slice(0, 8), write.client.remote);
  EXPECT_EQ(failure_event(write.server), IBV_EVENT_QP_REQ_ERR);
}

}  // namespace
}  // namespace verbsmith::test
