// Queues with mlx5's attributes, queries, DevX, and what a context allocates.
#include <gmock/gmock.h>

#include "fixture.hpp"
#include "verbsmith/mlx5/devx_events.hpp"
#include "verbsmith/mlx5/doorbells.hpp"
#include "verbsmith/mlx5/expose.hpp"
#include "verbsmith/mlx5/memory.hpp"
#include "verbsmith/mlx5/scheduling.hpp"

namespace verbsmith::test {
namespace {

using Resources = OnMlx5;

TEST_F(Resources, ACqOfLargeEntriesCarriesTrafficAndTheTimeOfDay) {
  const ExtendedCompletionQueue cq = mlx5::create_cq(
      context, {.entries = 15, .fields = CompletionFields::timestamp}, {.entry_size = 128, .padded = true});
  const QueuePair qp = mlx5::create_qp(pd, {.send_cq = cq}, {.features = mlx5::QpFeatures::no_scatter_to_cq});
  qp.connect(qp.address());
  const auto before = std::chrono::system_clock::now().time_since_epoch();
  qp.post_write(memory.slice(0, 8), memory.remote().slice(8));
  for (const Wait wait = Wait(patience).started(); !cq.start_poll();) ASSERT_FALSE(wait.expired());
  const auto when = mlx5::Clock(context).to_time(cq.current().check().timestamp());
  cq.end_poll();
  EXPECT_GT(when, before - 1s);
  EXPECT_LT(when, before + patience);
  EXPECT_EQ(cq.latest().opcode(), CompletionOpcode::write);

  const mlx5dv_cq ring = mlx5::expose(cq);
  EXPECT_EQ(ring.cqe_size, 128U);
  EXPECT_EQ(ring.cqe_cnt, 16U);
  EXPECT_EQ(be32toh(mlx5::expose(qp).dbrec[MLX5_SND_DBR]), 1U);
}

TEST_F(Resources, RefusalsNameTheAttribute) {
  EXPECT_ERROR(mlx5::create_cq(context, {}, {.entry_size = 96}), EINVAL, "64 or 128");
  EXPECT_ERROR(mlx5::create_cq(context, {}, {.padded = true}), EINVAL, "128 bytes can be padded");
  EXPECT_ERROR(mlx5::create_cq(context, {}, {.compression = mlx5::Compression::hash}), EINVAL,
               "compression hash");
  EXPECT_ERROR(mlx5::create_qp(pd, {.type = QpType::ud}, {.requests = mlx5::Requests::copy}), EOPNOTSUPP,
               "copy");
  EXPECT_ERROR(mlx5::create_qp(pd, {.type = QpType::driver}, {}), EINVAL, "DC attributes");
  EXPECT_ERROR(mlx5::expose(mlx5::create_dc_target(pd)), EINVAL, "no queues");
  EXPECT_ERROR(mlx5::query_port(context, 9), EINVAL, "port");
  EXPECT_ERROR(mlx5::set_udp_source_port(pd.create_qp({}), 50000), EOPNOTSUPP, "in RTS");
  EXPECT_ERROR(mlx5::allocate_interrupt_vector(context), EOPNOTSUPP, "VFIO");
}

TEST_F(Resources, WorkQueuesAndDeviceMemoryAreExposed) {
  const CompletionQueue cq = context.create_cq(16);
  EXPECT_EQ(mlx5::expose(mlx5::create_work_queue(pd, {.cq = cq, .max_wr = 8}, {})).wqe_cnt, 8U);
  EXPECT_THAT([&] { return mlx5::create_work_queue(pd, {.cq = cq}, {.striding = mlx5::Striding{}}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("no striding")));

  const DeviceMemory on_card = mlx5::allocate_device_memory(context, 64, mlx5::DeviceMemoryType::memic);
  fill(bytes(0, 64), 1);
  on_card.write(0, bytes(0, 64));
  const mlx5dv_dm mapped = mlx5::expose(on_card);
  EXPECT_TRUE(holds({static_cast<std::byte*>(mapped.buf), mapped.length}, 1));
  EXPECT_FALSE(supported([&] { return mlx5::DeviceMemoryOperation(on_card, 0); }));
}

TEST_F(Resources, AQpKeepsItsPortsAndItsLeaves) {
  const QueuePair qp = connected();
  mlx5::set_lag_port(qp, 2);
  EXPECT_EQ(mlx5::query_lag_port(qp).configured, 2);
  mlx5::set_udp_source_port(qp, 50000);
  {
    const mlx5::SchedulingNode root = mlx5::create_scheduling_root(context);
    EXPECT_ERROR(root.modify({.weight = 1}), EINVAL, "root");
    const mlx5::SchedulingLeaf leaf = root.create_node({.weight = 3}).create_leaf({.max_mbps = 1000});
    leaf.modify({.weight = 2});
    mlx5::schedule(qp, leaf);
  }
  qp.post_write(memory.slice(0, 8), memory.remote().slice(8));
  EXPECT_EQ(sent(qp).status(), Status::success);
  mlx5::schedule(qp, {});
}

TEST_F(Resources, NumbersAndPagesAreDistinct) {
  const std::uint32_t number = mlx5::reserve_qp_number(context);
  EXPECT_NE(number, pd.create_qp({}).number());
  mlx5::release_qp_number(context, number);
  EXPECT_ERROR(mlx5::release_qp_number(context, number), EINVAL, "has not reserved");
  const mlx5::Var first = mlx5::allocate_var(context);
  EXPECT_NE(first.offset(), mlx5::allocate_var(context).offset());
  const mlx5::PacingEntry entry =
      mlx5::allocate_pacing_entry(context, bytes(0, 48), mlx5::PacingFlags::dedicated);
  EXPECT_NE(entry.index(), mlx5::allocate_pacing_entry(context, bytes(0, 48)).index());
  EXPECT_ERROR(mlx5::allocate_pacing_entry(context, {}), EINVAL, "0 bytes");
}

class Devx : public OnMlx5 {
 protected:
  /// A command as big-endian words.
  struct Words : std::array<std::uint32_t, 0x110 / 4> {
    Words(std::uint16_t opcode, std::initializer_list<std::pair<int, std::uint32_t>> words = {}) : array{} {
      front() = htobe32(opcode << 16);
      for (const auto& [index, word] : words) at(index) = htobe32(word);
    }
    operator mlx5::Command() const { return std::as_bytes(std::span(data(), size())); }
  };

  /// CREATE_CQ, with a ring of 4 entries at the start of the umem and its record behind that.
  [[nodiscard]] Words cq_in(std::uint32_t umem) const {
    const std::uint32_t queue = mlx5::query_event_queue_number(context);
    return {0x400, {{5, umem}, {7, 2 << 24 | uar.page_id()}, {9, queue}, {19, 1024}, {22, umem}}};
  }

  mlx5::Uar uar = mlx5::allocate_uar(context);
};

TEST_F(Devx, ARefusedCommandReportsItsOpcodeAndStatus) {
  try {
    static_cast<void>(mlx5::create_devx_object(context, cq_in(0xbad), 16));
    FAIL();
  } catch (const mlx5::DevxError& error) {
    EXPECT_EQ(error.opcode(), 0x400);
    EXPECT_EQ(error.status(), 5);
    EXPECT_EQ(error.code().value(), EREMOTEIO);
    EXPECT_THAT(error.what(),
                testing::HasSubstr("0x400 on mlx5_0: status 0x5 (no such resource), syndrome 0x0"));
  }
  EXPECT_ERROR(mlx5::devx_command(context, Words(0x100), 65536), EINVAL, "65536");
  EXPECT_ERROR(mlx5::devx_command(context, bytes(0, 4), 16), EINVAL, "not 4");
}

TEST_F(Devx, AQpOfOrdinaryVerbsAnswersCommands) {
  const QueuePair qp = connected();
  constexpr std::size_t state_byte = 24;
  EXPECT_EQ(mlx5::devx_query(qp, Words(0x50b, {{2, qp.number()}}), 0x110)[state_byte] >> 4, std::byte{3});
  mlx5::devx_modify(qp, Words(0x507, {{2, qp.number()}}), 16);
  EXPECT_EQ(qp.state(), QpState::error);
}

TEST_F(Devx, AUmemThatIsDroppedFirstGoesAfterItsUser) {
  auto memory_owner = std::make_shared<int>();
  const std::weak_ptr<int> watched = memory_owner;
  mlx5::Umem umem = mlx5::allocate_umem(context, 4096, {.keep_alive = {std::move(memory_owner)}});
  EXPECT_TRUE(untouched(umem.bytes()));
  mlx5::DevxObject cq = mlx5::create_devx_object(context, cq_in(umem.id()), 16);
  EXPECT_EQ(cq.answer().size(), 16U);
  umem.close();
  EXPECT_FALSE(watched.expired());
  cq.close();
  EXPECT_TRUE(watched.expired());
}

TEST_F(Devx, AChannelWithoutEventsTimesOut) {
  const mlx5::Umem umem = mlx5::allocate_umem(context, 4096);
  const mlx5::DevxObject cq = mlx5::create_devx_object(context, cq_in(umem.id()), 16, {umem, uar});
  const mlx5::DevxChannel channel = mlx5::create_devx_channel(context);
  channel.subscribe(cq, std::array<std::uint16_t, 1>{4}, 1);
  EXPECT_ERROR(channel.subscribe(cq, {}, 1), EINVAL, "1 to 16");
  EXPECT_FALSE(channel.poll());
  EXPECT_ERROR(channel.wait(1ms), ETIMEDOUT, "a DevX event");
}

}  // namespace
}  // namespace verbsmith::test
