// Each way in which the soft device fails a request is among the causes that the error names.
#include <gmock/gmock.h>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

using testing::HasSubstr;

#define EXPECT_CAUSE(completion, status, words) \
  EXPECT_ERROR((completion).check(), to_native(Status::status), words)

const SideOptions with_windows{.access = full_access | Access::window_bind};
const SideOptions for_datagrams{.qp = {.type = QpType::ud}};

TEST(Causes, OfAnAtomicWithALongSlice) {
  const Pair pair;
  pair.client.qp.post_fetch_add(pair.client.memory.slice(0, 16), pair.client.remote, 1);
  EXPECT_CAUSE(pair.client.next_send(), local_length_error, "atomic is not 8 bytes");
}

TEST(Causes, OfADatagramOverTheMtu) {
  const Side side(for_datagrams);
  side.qp.activate();
  const AddressHandle route = side.pd.create_address_handle(side.qp.address());
  side.qp.post_send_to(side.memory.slice(), route.to(side.qp.number()));
  EXPECT_CAUSE(side.next_send(), local_length_error, "MTU");
}

TEST(Causes, OfAnAddressHandleOfAnotherDomain) {
  const Side side(for_datagrams);
  side.qp.activate();
  const AddressHandle route = side.context.create_pd().create_address_handle(side.qp.address());
  side.qp.post_send_to({}, route.to(side.qp.number()));
  EXPECT_CAUSE(side.next_send(), local_qp_operation_error, "address handle of another protection domain");
}

TEST(Causes, OfARuntFrame) {
  const Side side({.qp = {.type = QpType::raw_packet}});
  side.qp.activate();
  side.qp.post_send(side.memory.slice(0, 8));
  EXPECT_CAUSE(side.next_send(), local_length_error, "shorter than an Ethernet header");
}

TEST(Causes, OfATsoHeaderWithoutTcp) {
  const Side side({.qp = {.type = QpType::raw_packet, .max_tso_header = 64}});
  side.qp.activate();
  side.qp.post_tso(side.memory.slice(), {side.bytes(0, 54), 1000});
  EXPECT_CAUSE(side.next_send(), local_qp_operation_error, "TSO header");
}

TEST(Causes, OfInvalidatingARegionsKey) {
  const Pair pair;
  pair.client.qp.post_invalidate(pair.client.memory.rkey());
  EXPECT_CAUSE(pair.client.next_send(), window_bind_error, "key to invalidate");
}

TEST(Causes, OfBindingABoundWindow) {
  const Pair pair(with_windows);
  const MemoryWindow window = pair.client.pd.create_window(WindowType::type_2);
  pair.client.qp.post_bind(window, {pair.client.memory, 0, 64});
  pair.client.sent();
  pair.client.qp.post_bind(window, {pair.client.memory, 0, 64});
  EXPECT_CAUSE(pair.client.next_send(), window_bind_error, "still bound");
}

TEST(Causes, OfAWindowThatAnotherQpBound) {
  const Pair pair(with_windows);
  const QueuePair binder = pair.server.pd.create_qp({});
  binder.connect(binder.address());
  const MemoryWindow window = pair.server.pd.create_window(WindowType::type_2);
  const RemoteSlice remote = binder.post_bind(window, {pair.server.memory, 0, 64});
  binder.send_cq().wait(patience).check();
  pair.client.qp.post_write(pair.client.memory.slice(0, 8), remote);
  EXPECT_CAUSE(pair.client.next_send(), remote_access_error, "another QP bound");
}

TEST(Causes, OfASendThatInvalidatesARegionsKey) {
  const Pair pair;
  pair.server.qp.post_recv({});
  pair.client.qp.post_send_with_invalidate({}, pair.server.memory.rkey());
  EXPECT_CAUSE(pair.server.next_recv(), remote_invalid_request, "send invalidates");
}

TEST(Causes, OfAWriteWithImmediateDataAndABadKey) {
  const Pair pair;
  pair.server.qp.post_recv({});
  pair.client.qp.post_write(pair.client.memory.slice(0, 8), {.size = 8, .rkey = 1}, {.immediate = 1});
  EXPECT_CAUSE(pair.server.next_recv(), local_access_error, "rkey");
}

TEST(Causes, OfAReadFromAQpWithoutResponderResources) {
  const Side client;
  const Side server;
  client.qp.connect(server.qp.address());
  server.qp.connect(client.qp.address(), {.max_rd_atomic = 0});
  client.qp.post_read(client.memory.slice(0, 8), server.memory.remote());
  EXPECT_CAUSE(client.next_send(), remote_invalid_request, "max_dest_rd_atomic is 0");
}

TEST(Causes, OfPathMtusThatDiffer) {
  const Side client;
  const Side server;
  client.qp.connect(server.qp.address(), {.mtu = Mtu::bytes_256});
  server.qp.connect(client.qp.address(), {.mtu = Mtu::bytes_1024});
  client.qp.post_write(client.memory.slice(), server.memory.remote());
  EXPECT_CAUSE(client.next_send(), remote_invalid_request, "path MTU");
}

TEST(Causes, OfAnUnknownXrcSrq) {
  const Side side({.qp = {.type = QpType::xrc_send}});
  const QueuePair receiver = side.context.open_xrc_domain().create_qp();
  connect(side.qp, receiver);
  side.qp.post_send({}, {.remote_srq = 12345});
  EXPECT_ERROR(side.sent(), any_errno, "SRQ");
}

TEST(Causes, OfAReceiveFlushedByThePeersBadRequest) {
  const Pair pair;
  pair.server.qp.post_recv({});
  pair.client.qp.post_write(pair.client.memory.slice(0, 8), {.size = 8, .rkey = 1});
  EXPECT_CAUSE(pair.server.next_recv(), flushed, "request of the peer's");
}

TEST(Causes, OfLostPackets) {
  const Pair pair({.connect = {.timeout = 1, .retry_count = 1}});
  const Faults lossy("drop");
  pair.client.qp.post_send({});
  EXPECT_CAUSE(pair.client.next_send(), retry_exceeded, "packets are lost");
}

TEST(Causes, IncludeAFaultRuleOnlyWhileThereIsOne) {
  const Pair pair;
  Faults rule("fail:status=REM_ABORT_ERR");
  pair.client.qp.post_send({});
  const Completion failed = pair.client.next_send();
  EXPECT_THAT(CompletionError(failed).what(), HasSubstr("fault rule"));
  rule.close();
  EXPECT_THAT(CompletionError(failed).what(), testing::Not(HasSubstr("fault rule")));
}

}  // namespace
}  // namespace verbsmith::test
