// verbsmith::efa on the EFA card. test_efa_library.py runs it with release 44 of libefa, and with the newest.
#include <infiniband/efadv.h>

#include <cstdlib>
#include <cstring>
#include <set>

#include "support/errors.hpp"
#include "verbsmith/efa/completions.hpp"
#include "verbsmith/efa/srd.hpp"

namespace verbsmith {
namespace {

using namespace std::chrono_literals;

static_assert(offsetof(efa::DeviceAttributes, max_rdma_size) == offsetof(efadv_device_attr, max_rdma_size));
static_assert(sizeof(efa::RouteAttributes) == sizeof(efadv_ah_attr));
static_assert(offsetof(efa::QpInitAttr, driver_qp_type) == offsetof(efadv_qp_init_attr, driver_qp_type));

const bool is_newest = std::getenv("LIBEFA_IS_NEWEST") != nullptr;
constexpr const char* too_old = "needs a newer rdma-core";
constexpr Access open_to_peers = Access::local_write | Access::remote_read | Access::remote_write;

std::string text_of(const MemoryRegion& region, std::size_t size) {
  return {reinterpret_cast<const char*>(region.bytes().data()), size};
}

/// `left` has a route to `right`. Both are on one port, so that is the route back too.
struct Srd : testing::Test {
  Srd() {
    left.activate();
    right.activate();
    std::memcpy(near.bytes().data(), "near", 4);
    std::memcpy(far.bytes().data(), "far!", 4);
  }

  Context context = efa::open();
  ProtectionDomain pd = context.create_pd();
  efa::SrdQp left = efa::create_srd_qp(pd, {.capacity = {.max_send_wr = 32, .max_inline_data = 16}});
  efa::SrdQp right = efa::create_srd_qp(pd);
  AddressHandle route = pd.create_address_handle(right.address());
  Destination to_right = route.to(right.number());
  MemoryRegion near = pd.allocate(1 << 17), far = pd.allocate(1 << 17, open_to_peers);
};

TEST_F(Srd, SendsWithoutAGrhAndAlwaysCompletes) {
  right.post_recv(far.slice(0, 64), 5);
  left.post_send_to(near.slice(0, 4), to_right, {.id = 6, .flags = SendFlags::none, .immediate = 77});
  EXPECT_EQ(left.send_cq().wait(5s).check().id(), 6U);
  const Completion received = right.recv_cq().wait(5s).check();
  EXPECT_EQ(received.byte_len(), 4U);
  EXPECT_EQ(received.immediate(), 77U);
  EXPECT_EQ(received.native().src_qp, left.number());
  EXPECT_EQ(received.native().slid, efa::query_route(route).ahn);
  EXPECT_EQ(text_of(far, 4), "near");
}

TEST_F(Srd, ReadsMoreThanAnMtu) {
  far.bytes().back() = std::byte{9};
  left.post_read_from(near.slice(), far.remote(), to_right, {.id = 3});
  EXPECT_EQ(left.send_cq().wait(5s).check().id(), 3U);
  EXPECT_EQ(text_of(near, 4), "far!");
  EXPECT_EQ(near.bytes().back(), std::byte{9});
}

TEST_F(Srd, WritesWhereLibefaCan) {
  ASSERT_EQ(has(efa::query_device(context).device_caps, efa::Capabilities::write), is_newest);
  if (!is_newest) {
    EXPECT_ERROR(left.post_write_to(near.slice(), far.remote(), to_right), EOPNOTSUPP, "installed libefa");
    EXPECT_ERROR(efa::create_srd_qp(pd, {.operations = Operations::write}), EOPNOTSUPP, "capability write");
    return;
  }
  left.post_write_to(near.slice(), far.remote(), to_right);
  left.send_cq().wait(5s).check();
  EXPECT_EQ(text_of(far, 4), "near");
  right.post_recv(far.slice(64, 8));
  left.post_write_to(near.slice(1, 3), far.remote(), to_right, {.immediate = 12});
  EXPECT_EQ(right.recv_cq().wait(5s).check().immediate(), 12U);
  EXPECT_EQ(text_of(far, 4), "earr");
}

TEST_F(Srd, ABatchReachesManyPeers) {
  std::vector<efa::SrdQp> peers;
  auto batch = left.batch();
  for (unsigned index = 0; index < 8; ++index) {
    const efa::SrdQp& peer = peers.emplace_back(efa::create_srd_qp(pd, {.recv_cq = right.recv_cq()}));
    peer.activate({.qkey = index + 1});
    peer.post_recv(far.slice(index, 1), index);
    const std::byte letter{static_cast<unsigned char>('a' + index)};
    batch.send(std::span(&letter, 1)).to(route.to(peer.number(), index + 1));
  }
  batch.submit();
  std::set<std::uint64_t> reached;
  while (reached.size() < peers.size()) reached.insert(right.recv_cq().wait(5s).check().id());
  EXPECT_EQ(text_of(far, 8), "abcdefgh");
}

TEST_F(Srd, GivesUpOnAPeerWithoutReceivesIfToldTo) {
  const efa::SrdQp impatient = efa::create_srd_qp(pd);
  impatient.activate({.rnr_retry = 0});
  impatient.post_send_to(near.slice(0, 4), to_right);
  EXPECT_EQ(impatient.send_cq().wait(5s).native().status, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_ERROR(pd.create_qp({.type = QpType::ud}).activate({.rnr_retry = 0}), EINVAL, "has no rnr_retry");
}

TEST_F(Srd, ARequestWithoutADestinationNeverReachesLibefa) {
  for (const QueuePair& qp : {QueuePair(left), QueuePair::borrow(left.native())}) {
    EXPECT_ERROR(qp.post_send(near.slice(0, 4)), EINVAL, "needs a destination");
    EXPECT_ERROR(qp.post_read(near.slice(0, 4), far.remote()), EINVAL, "needs a destination");
    EXPECT_ERROR(qp.post(ibv_send_wr{.opcode = IBV_WR_SEND}), EINVAL, "needs a destination");
    auto batch = qp.batch();
    batch.send(near.slice(0, 4));
    EXPECT_ERROR(batch.submit(), EINVAL, "SRD QP has no destination");
    RequestBuilder builder(qp);
    builder.start();
    builder.send();
    EXPECT_ERROR(builder.complete(), EINVAL, "SRD QP has no destination");
  }
  EXPECT_ERROR(left.post_read_from(near.slice(0, 4), far.remote(), {}), EINVAL, "no destination");
}

TEST_F(Srd, RefusalsNameTheirCause) {
  EXPECT_ERROR(left.connect(right.address()), EINVAL, "use activate");
  EXPECT_ERROR(efa::create_srd_qp(pd).modify({.state = QpState::init}), EINVAL, "rules of UD", "QKEY");
  EXPECT_ERROR(efa::create_srd_qp(pd, {.capacity = {.max_send_sge = 99}}), EINVAL, "SRD",
               "max_send_sge is 99");
  EXPECT_ERROR(efa::create_srd_qp(pd, {.capacity = {.max_inline_data = 999}}), EINVAL,
               "max_inline_data is 999");
  EXPECT_ERROR(efa::create_srd_qp(pd, {.operations = Operations::fetch_add}), EOPNOTSUPP, "no fetch_add");
  EXPECT_ERROR(left.post_read_from(near.slice(), far.remote().slice(0, 8), to_right), ERANGE);
  EXPECT_ERROR(left.post_write_to({}, far.remote(), to_right, {.flags = SendFlags::inline_data}), EINVAL,
               "batch");
  EXPECT_ERROR(efa::create_srd_qp({}), EBADF);
  EXPECT_ERROR(efa::SrdQp().post_read_from({}, {}, to_right), EBADF);

  const std::uint32_t depth = left.capacity().max_send_wr;
  for (std::uint32_t posted = 0; posted < depth; ++posted) left.post_read_from({}, far.remote(), to_right);
  EXPECT_ERROR(left.post_read_from({}, far.remote(), to_right), ENOMEM, "the send queue is full");

  const QueuePair plain = pd.create_qp({.type = QpType::ud});
  plain.activate();
  EXPECT_ERROR(plain.post_send_to({}, to_right, {.flags = SendFlags::none}), EINVAL, "not signaled");
}

TEST_F(Srd, HintsNeedAQpThatTakesThem) {
  RequestBuilder plain(left);
  EXPECT_ERROR(efa::set_processing_hints(plain, efa::ProcessingHints::burst), EOPNOTSUPP,
               is_newest ? "not created to take them" : too_old);
  if (!is_newest) {
    EXPECT_ERROR(efa::create_srd_qp(pd, {.takes_hints = true}), EOPNOTSUPP, too_old);
    EXPECT_ERROR(efa::create_srd_qp(pd, {.service_level = 1}), EOPNOTSUPP, too_old);
    return;
  }
  const efa::SrdQp qp = efa::create_srd_qp(pd, {.takes_hints = true});
  qp.activate();
  RequestBuilder builder(qp);
  builder.start();
  EXPECT_ERROR(efa::set_processing_hints(builder, efa::ProcessingHints::burst), EINVAL, "no request");
  builder.send();
  builder.set_destination(to_right);
  efa::set_processing_hints(builder, efa::ProcessingHints::burst);
  right.post_recv(far.slice(64, 8));
  builder.complete();
  EXPECT_TRUE(qp.send_cq().wait(5s).ok());
}

TEST_F(Srd, NewerQueriesAnswerOrSayThatLibefaIsTooOld) {
  const efa::DeviceAttributes device = efa::query_device(context);
  EXPECT_EQ(device.max_sq_wr, static_cast<std::uint32_t>(context.query_device().max_qp_wr));
  if (!is_newest) {
    EXPECT_ERROR(efa::query_region(near), EOPNOTSUPP, "efadv_query_mr", too_old);
    EXPECT_ERROR(efa::query_queues(left), EOPNOTSUPP, too_old);
    EXPECT_ERROR(efa::query_cq(left.send_cq()), EOPNOTSUPP, too_old);
    EXPECT_ERROR(efa::max_depth(context, efa::SendShape{}), EOPNOTSUPP, too_old);
    EXPECT_ERROR(efa::create_completion_counter(context, {}), EOPNOTSUPP, too_old);
    return;
  }
  EXPECT_ERROR(efa::query_region(near), EPROTONOSUPPORT, "lacks this query");
  const efa::QueueLayouts queues = efa::query_queues(left);
  EXPECT_EQ(std::pair(queues.send.entry_size, queues.send.num_entries), std::pair(64U, 32U));
  EXPECT_EQ(queues.receive.entry_size, 16U);
  EXPECT_EQ(efa::query_cq(left.send_cq()).num_entries, static_cast<std::uint32_t>(left.send_cq().capacity()));
  EXPECT_EQ(efa::max_depth(context, efa::SendShape{.max_send_sge = 1}), device.max_sq_wr);
  EXPECT_EQ(efa::max_depth(context, efa::ReceiveShape{.max_recv_sge = 2}), device.max_rq_wr / 2);
  EXPECT_EQ(efa::max_depth(context, efa::ReceiveShape{}), device.max_rq_wr);
  EXPECT_ERROR(efa::max_depth(context, efa::SendShape{.max_send_sge = 99}), EINVAL, "no such request");
  EXPECT_ERROR(efa::create_completion_counter(context, {}), EPROTONOSUPPORT, "completion_counters");
}

TEST_F(Srd, AnEntryNamesAStrangerHoweverItIsPolled) {
  const ProtectionDomain other = efa::open().create_pd();
  const MemoryRegion inbox = other.allocate(8);
  const efa::Cq cq = efa::create_cq(other.context(), {}, efa::Fields::source_gid);
  const efa::SrdQp receiver = efa::create_srd_qp(other, {.recv_cq = cq});
  receiver.activate();
  EXPECT_ERROR(cq.source_gid(), EINVAL, "found an entry yet");
  for (int sent = 0; sent < 3; ++sent) {
    left.post_send_to({}, route.to(receiver.number()));  // waits for the receive
    receiver.post_recv(inbox.slice());
    left.send_cq().wait(5s).check();
  }
  const Gid sender = left.address().gid;
  ASSERT_TRUE(cq.start_poll());
  EXPECT_EQ(cq.source_gid(cq.current()), sender);
  cq.end_poll();
  EXPECT_EQ(cq.source_gid(), sender);
  int seen = 0;
  for (const CompletionView entry : cq.poll()) {
    EXPECT_EQ(cq.source_gid(entry), sender);
    efa::create_srd_qp(pd).close();  // pauses the poll
    EXPECT_EQ(cq.source_gid(entry), sender);
    EXPECT_ERROR(efa::create_cq(context, {}, efa::Fields::source_gid).source_gid(entry), EINVAL,
                 "not one of");
    ++seen;
  }
  EXPECT_EQ(seen, 2);
  EXPECT_ERROR(cq.is_unsolicited(), EINVAL, "not created with that field");
  EXPECT_ERROR(efa::create_cq(context, {}, efa::Fields{8}), EOPNOTSUPP, "no fields 0x8");
}

}  // namespace
}  // namespace verbsmith
