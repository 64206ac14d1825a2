// Inline data, which the CPU copies without the device checking its key.
#include <sys/mman.h>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

constexpr SendFlags inline_flags = SendFlags::signaled | SendFlags::inline_data;

Slice of_a_freed_region(const ProtectionDomain& pd) {
  // So large that no later mapping covers its start: the kernel fills a gap from the top.
  const MemoryRegion region = pd.allocate(1 << 20);
  return region.slice(0, 8);
}

TEST(Inline, FromAFreedRegionThrowsOnEveryPath) {
  const Pair pair;
  const QueuePair& qp = pair.client.qp;
  const Slice good = pair.client.memory.slice(0, 8);
  const Slice gone = of_a_freed_region(pair.client.pd);
  EXPECT_ERROR(qp.post_send(gone, {.flags = inline_flags}), EFAULT, "inline", "region is gone");
  EXPECT_ERROR(qp.post_send({good, gone}, {.flags = inline_flags}), EFAULT);
  EXPECT_ERROR(qp.post_write(gone, pair.client.remote, {.flags = inline_flags}), EFAULT);
  EXPECT_ERROR(qp.post_send_with_invalidate(gone, 1, {.flags = inline_flags}), EFAULT);
  ibv_sge entry = gone.native();
  ibv_send_wr second{.sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};
  EXPECT_ERROR(qp.post(ibv_send_wr{.next = &second, .opcode = IBV_WR_SEND}), EFAULT);

  pair.server.qp.post_recv(pair.server.memory.slice());
  qp.post_send(good, {.flags = inline_flags});
  EXPECT_EQ(pair.server.received().byte_len(), 8U);
}

TEST(Inline, MemoryThatOutlivedItsRegionIsCheckedEachTime) {
  const Pair pair;
  constexpr std::size_t size = 1 << 20;
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const Slice gone = [&] {
    const MemoryRegion region = pair.client.pd.register_memory(pages, size, Access::local_write);
    return region.slice(0, 8);
  }();
  pair.client.qp.post_write(gone, pair.client.remote, {.flags = inline_flags});
  pair.client.sent();
  munmap(pages, size);
  EXPECT_ERROR(pair.client.qp.post_write(gone, pair.client.remote, {.flags = inline_flags}), EFAULT);
}

TEST(Inline, ADatagramFromAFreedRegionThrows) {
  const Side side({.qp = {.type = QpType::ud, .capacity = {.max_inline_data = 64}}});
  side.qp.activate();
  const AddressHandle route = side.pd.create_address_handle(side.qp.address());
  const Slice gone = of_a_freed_region(side.pd);
  EXPECT_ERROR(side.qp.post_send_to(gone, route.to(side.qp.number()), {.flags = inline_flags}), EFAULT);
}

TEST(Inline, FromARegionWithAnIovaThrows) {
  const Pair pair;
  const MemoryRegion region = pair.client.pd.allocate(64, Access::local_write, {.iova = 0x1000});
  EXPECT_ERROR(pair.client.qp.post_send(region.slice(), {.flags = inline_flags}), EFAULT, "iova");
}

TEST(Inline, NeedsItsMemoryButNoRegion) {
  const Pair pair;
  std::array<std::byte, 32> bytes;
  fill(bytes, 3);
  MemoryRegion region = pair.client.pd.register_memory(bytes, Access::local_write);
  const Slice deregistered = region.slice();
  region.close();
  for (const Slice& slice : {deregistered, Slice({deregistered.address(), 32, 0})}) {
    fill(pair.server.bytes(0, 32), 0);
    pair.server.qp.post_recv(pair.server.memory.slice());
    pair.client.qp.post_send(slice, {.flags = inline_flags});
    pair.server.received();
    EXPECT_TRUE(holds(pair.server.bytes(0, 32), 3));
  }
}

}  // namespace
}  // namespace verbsmith::test
