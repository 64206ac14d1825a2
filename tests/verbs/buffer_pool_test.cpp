// BufferPool and OwnedSlice.
#include <set>
#include <thread>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

class Pool : public testing::Test, protected Pair {};

TEST_F(Pool, ABufferReturnsWithItsLastSlice) {
  const BufferPool pool(client.pd, 3, 100);
  std::vector<OwnedSlice> all{pool.take(), pool.take(), pool.take()};
  for (unsigned index = 0; index < 3; ++index) fill(all[index].bytes(), index);
  for (unsigned index = 0; index < 3; ++index) {
    EXPECT_TRUE(holds(all[index].bytes(), index));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(all[index].bytes().data()) % 64, 0U);
  }
  EXPECT_FALSE(pool.try_take());
  EXPECT_ERROR(pool.take(), ENOBUFS, "all 3");

  OwnedSlice part = all[1].slice(10, 20).slice(5);
  EXPECT_EQ(part.bytes().data(), all[1].bytes().data() + 15);
  EXPECT_EQ(part.size(), 15U);
  EXPECT_ERROR(part.slice(1, 15), ERANGE);
  all.clear();
  EXPECT_EQ(pool.available(), 2U);
  part = pool.take();
  EXPECT_EQ(pool.available(), 2U);
  part = {};
  EXPECT_EQ(pool.available(), 3U);
}

TEST_F(Pool, ASliceOutlivesItsPool) {
  const OwnedSlice buffer = BufferPool(client.pd, 2, 64).take();
  fill(buffer.bytes(), 1);
  client.qp.post_write(buffer, client.remote);
  client.sent();
  EXPECT_TRUE(holds(server.bytes(0, 64), 1));
}

TEST_F(Pool, ARequestHoldsItsBufferByItsId) {
  const BufferPool pool(server.pd, 2, 64, full_access);
  std::uint64_t id = 0;
  {
    const OwnedSlice buffer = pool.take();
    id = buffer.lend();
    server.qp.post_recv(buffer, id);
  }
  EXPECT_EQ(pool.available(), 1U);
  fill(client.bytes(0, 40), 2);
  const OwnedSlice target = pool.take();
  client.qp.post_write({client.memory, 0, 40}, target.slice(8).remote());
  client.qp.post_send({client.memory, 0, 40});
  const Completion completion = server.received();
  for (int count = 0; count < 2; ++count) client.sent();
  EXPECT_TRUE(holds(pool.reclaim(completion.id()).slice(0, completion.byte_len()).bytes(), 2));
  EXPECT_TRUE(holds(target.slice(8, 40).bytes(), 2));
  EXPECT_EQ(pool.available(), 1U);

  EXPECT_ERROR(pool.reclaim(id), EINVAL, "reclaimed it already");
  const std::uint64_t newer = pool.take().lend();
  EXPECT_ERROR(pool.reclaim(id), EINVAL);
  const BufferPool other(server.pd, 2, 64);
  for (const std::uint64_t foreign :
       {std::uint64_t{0}, std::uint64_t{1}, ~std::uint64_t{0}, other.take().lend()})
    EXPECT_ERROR(pool.reclaim(foreign), EINVAL, "did not lend");
  EXPECT_EQ(pool.reclaim(newer).size(), 64U);
}

TEST_F(Pool, BadInputIsNamed) {
  EXPECT_ERROR(BufferPool(client.pd, 0, 64), EINVAL, "0 buffers");
  EXPECT_ERROR(BufferPool(client.pd, 1, 0), EINVAL, "0 bytes");
  EXPECT_ERROR(BufferPool(client.pd, SIZE_MAX / 32, 64), EINVAL);
  EXPECT_ERROR(BufferPool(client.pd, 1U << 31U, 1U << 31U), ENOMEM, "cannot allocate");
  EXPECT_ERROR(BufferPool(ProtectionDomain(), 1, 64), EBADF);
  EXPECT_ERROR(BufferPool().take(), EBADF);
  EXPECT_ERROR(client.qp.post_recv(OwnedSlice()), EBADF);
  EXPECT_ERROR(OwnedSlice().lend(), EBADF);
}

TEST_F(Pool, NoBufferIsGivenToTwoThreads) {
  const BufferPool pool(client.pd, 3, 8);
  std::atomic<int> clashes = 0;
  {
    std::vector<std::jthread> threads(4);
    for (unsigned index = 0; index < threads.size(); ++index) {
      threads[index] = std::jthread([&, index] {
        for (int round = 0; round < 3000; ++round) {
          const OwnedSlice buffer = pool.try_take();
          if (!buffer) continue;
          fill(buffer.bytes(), index);
          if (round % 64 == 0) std::this_thread::yield();
          clashes += holds(pool.reclaim(buffer.lend()).bytes(), index) ? 0 : 1;
        }
      });
    }
  }
  EXPECT_EQ(clashes, 0);
  const std::array all{pool.take(), pool.take(), pool.take()};
  EXPECT_EQ((std::set{all[0].bytes().data(), all[1].bytes().data(), all[2].bytes().data()}.size()), 3U);
}

}  // namespace
}  // namespace verbsmith::test
