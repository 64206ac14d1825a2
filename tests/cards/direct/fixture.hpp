// Queues on the direct data path of the first device, which must be an mlx5 card.
#pragma once

#include <thread>

#include "support/fixture.hpp"
#include "verbsmith/mlx5/direct.hpp"

namespace verbsmith::test {

constexpr QpCapacity small_queues{16, 16, 4, 4, 100};

/// The next completion, by the inline calls.
inline Completion next(const mlx5::DirectCq& cq) {
  for (const Wait wait = Wait(patience).started(); !wait.expired(); std::this_thread::yield()) {
    if (const auto completion = cq.poll_one()) return *completion;
  }
  throw Error(ETIMEDOUT, "no completion came");
}

class Direct : public testing::Test {
 protected:
  [[nodiscard]] mlx5::DirectQp make_qp(QpCapacity capacity = small_queues) const {
    return mlx5::DirectQp(pd.create_qp({.send_cq = cq, .recv_cq = cq, .capacity = capacity}));
  }
  /// Connected to `peer`, which is an ordinary QP.
  [[nodiscard]] mlx5::DirectQp connected_qp() const {
    mlx5::DirectQp qp = make_qp();
    connect(qp, peer.qp);
    return qp;
  }
  [[nodiscard]] std::span<std::byte> bytes(std::size_t offset, std::size_t length) const {
    return memory.bytes().subspan(offset, length);
  }

  Context context = Context::open();
  ProtectionDomain pd = context.create_pd();
  MemoryRegion memory = pd.allocate(8192, full_access);
  mlx5::DirectCq cq = mlx5::create_direct_cq(context, 255);
  Side peer;
  RemoteSlice remote = peer.memory.remote();
};

}  // namespace verbsmith::test
