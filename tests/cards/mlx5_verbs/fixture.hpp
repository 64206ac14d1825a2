// A context of the mlx5 card with DevX, and memory in it.
#pragma once

#include "support/fixture.hpp"
#include "verbsmith/mlx5/batch.hpp"
#include "verbsmith/mlx5/dc.hpp"

namespace verbsmith::test {

class OnMlx5 : public testing::Test {
 protected:
  [[nodiscard]] std::span<std::byte> bytes(std::size_t offset, std::size_t length) const {
    return memory.bytes().subspan(offset, length);
  }
  /// An RC QP whose peer is in the same PD.
  [[nodiscard]] QueuePair connected(const mlx5::QpExtras& extras = {}) {
    constexpr Operations operations = Operations::write | Operations::read | Operations::local_invalidate;
    QueuePair qp = mlx5::create_qp(pd, {.operations = operations}, extras);
    connect(qp, peers.emplace_back(pd.create_qp({})));
    return qp;
  }
  static Completion sent(const QueuePair& qp) { return qp.send_cq().wait(patience); }

  Context context = mlx5::open("", mlx5::OpenFlags::devx);
  ProtectionDomain pd = context.create_pd();
  MemoryRegion memory = pd.allocate(8192, full_access);
  std::vector<QueuePair> peers;
};

}  // namespace verbsmith::test
