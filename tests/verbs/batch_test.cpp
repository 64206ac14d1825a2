// The extended QP: batches, and the same calls one at a time.
#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

const SideOptions extended = {.qp = {.capacity = {.max_send_sge = 4, .max_inline_data = 64},
                                     .operations = Operations::send | Operations::send_with_immediate |
                                                   Operations::write | Operations::write_with_immediate |
                                                   Operations::read | Operations::fetch_add |
                                                   Operations::compare_swap}};

class Batches : public TwoSided {
 protected:
  static void carry_every_operation(const SideOptions& setup);
};
VERBSMITH_IN_BOTH_PLACEMENTS(Batches);

void Batches::carry_every_operation(const SideOptions& setup) {
  run(
      setup,
      [](LinkedSide& side) {
        const MemoryRegion& memory = side.memory;
        fill(side.bytes(0, 512), 1);
        {
          auto batch = side.qp.batch();
          batch.write(memory.slice(0, 512), side.remote.slice(1024));
          batch.read(memory.slice(1024, 512), side.remote.slice(1024));
          batch.fetch_add(memory.slice(2048, 8), side.remote.slice(2048), 4);
          batch.compare_swap(memory.slice(2056, 8), side.remote.slice(2048), 4, 9).signaled(1);
          batch.send(memory.slice(0, 100));
          batch.send(memory.slice(0, 8), 0x0a0b0c0d).id(2).flags(SendFlags::signaled);
          batch.write(memory.slice(0, 16), side.remote.slice(3000), 5).signaled(3);
          batch.submit();
        }
        for (const std::uint64_t id : {1, 2, 3}) EXPECT_EQ(side.sent().id(), id);
        EXPECT_TRUE(holds(side.bytes(1024, 512), 1));
        EXPECT_EQ(word_at(memory, 2056), 4U);
      },
      [](LinkedSide& side) {
        for (const std::size_t offset : {0, 200, 400}) side.qp.post_recv(side.memory.slice(offset, 200));
        EXPECT_EQ(side.received().byte_len(), 100U);
        EXPECT_EQ(side.received().immediate(), 0x0a0b0c0dU);
        EXPECT_EQ(side.received().immediate(), 5U);
        EXPECT_TRUE(holds(side.bytes(0, 100), 1) && holds(side.bytes(3000, 16), 1));
        EXPECT_EQ(word_at(side.memory, 2048), 9U);
      });
}

TEST_P(Batches, CarryEveryOperationInOrder) { carry_every_operation(extended); }

TEST_P(Batches, DoSoOnAPlainQpToo) { carry_every_operation({}); }

class Batching : public testing::Test, protected Pair {
 protected:
  Batching() : Pair(extended) {}

  /// Shows that the QP still works, and that nothing was posted before.
  void expect_nothing_posted() const {
    auto batch = client.qp.batch();
    batch.write(client.memory.slice(4096, 8), client.remote.slice(4096)).signaled(42);
    batch.submit();
    EXPECT_EQ(client.sent().id(), 42U);
    EXPECT_TRUE(untouched(server.memory.bytes()));
  }
};

TEST_F(Batching, GathersSlicesOrCopiesBytes) {
  fill(client.bytes(0, 300), 2);
  std::array<std::byte, 32> unregistered{};
  fill(unregistered, 3);
  server.qp.post_recv(server.memory.slice(1000, 300));
  auto batch = client.qp.batch();
  // rxe's provider takes every slice of a list to be as long as the first.
  const std::size_t cut = on_rxe() ? 150 : 100;
  batch.send({client.memory.slice(0, cut), client.memory.slice(cut, 300 - cut)});
  batch.write(unregistered, client.remote).flags(SendFlags::inline_data).signaled();
  unregistered.fill({});
  batch.submit();
  client.sent();
  EXPECT_TRUE(holds(server.bytes(0, 32), 3));
  EXPECT_EQ(server.received().byte_len(), 300U);
  EXPECT_TRUE(holds(server.bytes(1000, 300), 2));
}

TEST_F(Batching, PostsNothingUnlessSubmitted) {
  fill(client.bytes(0, 8), 4);
  client.qp.batch().write(client.memory.slice(0, 8), client.remote).signaled(1);
  const auto interrupted = [&] {
    auto batch = client.qp.batch();
    batch.write(client.memory.slice(0, 8), client.remote).signaled(2);
    batch.write(client.memory.slice(9000, 8), client.remote);
    batch.submit();
  };
  EXPECT_ERROR(interrupted(), ERANGE);
  expect_nothing_posted();
}

TEST_F(Batching, PostsNothingIfOneRequestIsRefused) {
  fill(client.bytes(0, 8), 4);
  const auto overlong = [&] {
    auto batch = client.qp.batch();
    for (int count = 0; count < 1000; ++count)
      batch.write(client.memory.slice(0, 8), client.remote).signaled();
    batch.submit();
  };
  EXPECT_ERROR(overlong(), any_errno, "batch", "queue");
  expect_nothing_posted();
}

TEST_F(Batching, MisuseThrows) {
  EXPECT_ERROR(QueuePair().batch(), EBADF);
  {
    auto batch = client.qp.batch();
    const auto kept = batch.write(client.memory.slice(0, 8), client.remote);
    EXPECT_ERROR(batch.submit(), EINVAL, "variable");
  }
  auto batch = client.qp.batch();
  batch.submit();
  EXPECT_ERROR(batch.submit(), EINVAL, "submitted already");
  EXPECT_ERROR(batch.send({}), EINVAL, "submitted already");
}

// rxe leaves null the builders that a QP was not created with.
TEST_F(Batching, AMissingBuilderThrowsInsteadOfCrashing) {
  client.qp.native_ex()->wr_local_inv = nullptr;
  EXPECT_ERROR(client.qp.batch().invalidate(1), EOPNOTSUPP, "local_invalidate");
  expect_nothing_posted();
}

TEST_F(Batching, TheBuilderTracksItsBatch) {
  fill(client.bytes(0, 64), 5);
  const ibv_sge entry = client.memory.slice(0, 64).native();
  {
    RequestBuilder builder(client.qp);
    builder.abort();
    EXPECT_ERROR(builder.send(), EINVAL, "none has been started");
    EXPECT_ERROR(builder.complete(), EINVAL, "none has been started");
    builder.start();
    EXPECT_ERROR(builder.start(), EINVAL, "started already");
    EXPECT_ERROR(builder.set_slices({&entry, 1}), EINVAL, "no request");
    builder.write(client.remote.rkey, client.remote.address);
    EXPECT_ERROR(builder.set_remote_srq(1), EINVAL, "XRC");
    builder.set_slices({&entry, 1});
  }
  expect_nothing_posted();

  RequestBuilder builder(client.qp);
  builder.start();
  builder.native()->wr_id = 6;
  builder.native()->wr_flags = IBV_SEND_SIGNALED;
  builder.write(client.remote.rkey, client.remote.address);
  builder.set_slices({&entry, 1});
  builder.complete();
  EXPECT_EQ(client.sent().id(), 6U);
  EXPECT_TRUE(holds(server.bytes(0, 64), 5));
}

TEST(Batch, AddressesDatagrams) {
  const Side side({.qp = {.type = QpType::ud, .operations = Operations::send}});
  side.qp.activate();
  const AddressHandle route = side.pd.create_address_handle(side.qp.address());
  fill(side.bytes(0, 64), 6);
  side.qp.post_recv(side.memory.slice(1000));
  auto batch = side.qp.batch();
  batch.send(side.memory.slice(0, 64)).to(route.to(side.qp.number())).signaled();
  batch.submit();
  side.sent();
  side.received();
  EXPECT_TRUE(holds(side.bytes(1000 + grh_size, 64), 6));
}

TEST(Batch, NamesAnXrcSrq) {
  REQUIRE_FEATURE(has(Context::open().features(), DeviceFeatures::xrc));
  const Side side({.qp = {.type = QpType::xrc_send, .operations = Operations::send}});
  const XrcDomain domain = side.context.open_xrc_domain();
  const CompletionQueue cq = side.context.create_cq();
  const SharedReceiveQueue srq = side.pd.create_srq({.xrc_domain = domain, .cq = cq});
  const QueuePair receiver = domain.create_qp();
  connect(side.qp, receiver);
  srq.post_recv(side.memory.slice(1000), 7);
  auto batch = side.qp.batch();
  batch.send(side.memory.slice(0, 64)).to_srq(srq.number());
  batch.submit();
  EXPECT_EQ(cq.wait(patience).check().id(), 7U);
}

TEST(Batch, WritesAWordAtomically) {
  const SideOptions setup = {.qp = {.operations = Operations::atomic_write}};
  REQUIRE_SUPPORT(Side(setup));
  const Pair pair(setup);
  auto batch = pair.client.qp.batch();
  batch.atomic_write(0x1122334455667788, pair.client.remote.slice(8)).signaled();
  batch.submit();
  EXPECT_EQ(pair.client.sent().opcode(), CompletionOpcode::atomic_write);
  EXPECT_EQ(word_at(pair.server.memory, 8), 0x1122334455667788U);
}

struct FlushRequest : testing::Test {
  static constexpr Access rights = Access::remote_write | Access::flush_global;
  const SideOptions setup{.qp = {.operations = Operations::write | Operations::flush},
                          .connect = {.access = rights}};

  void SetUp() override { REQUIRE_SUPPORT(Side(setup)); }

  /// The status of a flush of the first bytes of a region that has `access`.
  Status flush_with(Access access, FlushPlacement placement, std::uint64_t size) const {
    const Pair pair(setup);
    const MemoryRegion region = pair.server.pd.allocate(64, Access::local_write | access);
    RemoteSlice remote = region.remote();
    remote.size = size;
    auto batch = pair.client.qp.batch();
    batch.flush(remote, placement).signaled();
    batch.submit();
    return pair.client.next_send().status();
  }
};

TEST_F(FlushRequest, CompletesAfterTheWritesBeforeIt) {
  const Pair pair(setup);
  const MemoryRegion region = pair.server.pd.allocate(64, Access::local_write | rights);
  const std::uint64_t word = 0x1122334455667788;
  auto batch = pair.client.qp.batch();
  batch.write(std::as_bytes(std::span(&word, 1)), region.remote());
  batch.flush(region.remote()).signaled(1);
  batch.flush_region(region.remote().slice(8, 0)).signaled(2);
  batch.submit();
  for (const std::uint64_t id : {1, 2}) {
    const Completion completion = pair.client.sent();
    EXPECT_EQ(completion.opcode(), CompletionOpcode::flush);
    EXPECT_EQ(completion.id(), id);
    EXPECT_EQ(word_at(region, 0), word);
  }
}

TEST_F(FlushRequest, NeedsItsRightAndItsRange) {
  EXPECT_EQ(flush_with(rights, FlushPlacement::global, 64), Status::success);
  EXPECT_EQ(flush_with(Access::remote_write, FlushPlacement::global, 64), Status::remote_access_error);
  EXPECT_EQ(flush_with(rights, FlushPlacement::global, 65), Status::remote_access_error);
}

TEST(Batch, RefusesAFlushOnAQpThatWasNotMadeForIt) {
  const SideOptions setup = {.qp = {.operations = Operations::write}};
  REQUIRE_SUPPORT(Side(setup));
  const Pair pair(setup);
  auto batch = pair.client.qp.batch();
  EXPECT_ERROR(batch.flush(pair.client.remote), EOPNOTSUPP, "flush");
}

}  // namespace
}  // namespace verbsmith::test
