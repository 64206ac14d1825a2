// Memory keys, and the batch's other requests of mlx5.
#include "fixture.hpp"

namespace verbsmith::test {
namespace {

class Keys : public OnMlx5 {
 protected:
  /// Returns nothing, since a request joins its batch when it is destroyed.
  void try_to_configure(const mlx5::KeyConfiguration& configuration) const {
    mlx5::Batch(qp).configure(key, configuration);
  }

  QueuePair qp =
      connected({.requests = mlx5::Requests::configure_key | mlx5::Requests::copy | mlx5::Requests::raw,
                 .max_key_entries = 7});
  mlx5::MemoryKey key = mlx5::create_key(pd, {.max_entries = 7});
};

TEST_F(Keys, AListJoinsItsPiecesUntilItIsInvalidated) {
  fill(bytes(0, 60), 1);
  mlx5::Batch batch(qp);
  batch.map_list(key, full_access, {memory.slice(1000, 10), memory.slice(3000, 50)});
  batch.write(memory.slice(0, 60), key.remote()).signaled();
  batch.submit();
  sent(qp).check();
  EXPECT_EQ(key.size(), 60U);
  EXPECT_EQ(key.max_entries(), 8);
  EXPECT_TRUE(std::ranges::equal(bytes(1000, 10), bytes(0, 10)));
  EXPECT_TRUE(std::ranges::equal(bytes(3000, 50), bytes(10, 50)));
  EXPECT_ERROR(key.slice(1, 60), ERANGE);

  mlx5::Batch later(qp);
  later.invalidate(key.rkey());
  later.write(memory.slice(0, 60), key.remote()).signaled();
  later.submit();
  EXPECT_EQ(sent(qp).status(), Status::remote_access_error);
}

TEST_F(Keys, AnInterleavedLayoutTakesFromEachStrideInTurn) {
  fill(bytes(0, 2048), 2);
  const std::array strides{mlx5::Stride{memory.slice(0, 1024), 3, 13},
                           mlx5::Stride{memory.slice(1024, 1024), 5, 0}};
  mlx5::Batch batch(qp);
  batch.map_interleaved(key, Access::local_write, strides, 20);
  batch.write(key.slice(), memory.remote().slice(4096)).signaled();
  batch.submit();
  sent(qp).check();
  for (std::size_t round = 0; round < 20; ++round) {
    EXPECT_TRUE(std::ranges::equal(bytes(4096 + 8 * round, 3), bytes(16 * round, 3))) << round;
    EXPECT_TRUE(std::ranges::equal(bytes(4099 + 8 * round, 5), bytes(1024 + 5 * round, 5))) << round;
  }
  EXPECT_TRUE(untouched(bytes(4096 + 160, 8)));
}

TEST_F(Keys, TheSizeIsThatOfTheLatestLayoutThoughItsBatchWasDropped) {
  const std::array pieces{memory.slice(0, 24)};
  try_to_configure({.list = pieces});
  EXPECT_EQ(key.size(), 24U);
}

TEST_F(Keys, RightsChangeWithoutTheLayout) {
  mlx5::Batch batch(qp);
  batch.map_list(key, full_access, memory.slice(1000, 8));
  batch.configure(key, {.access = Access::remote_read});
  batch.read(memory.slice(0, 8), key.remote()).signaled();
  batch.write(memory.slice(0, 8), key.remote()).signaled();
  batch.submit();
  EXPECT_EQ(sent(qp).status(), Status::success);
  EXPECT_EQ(sent(qp).status(), Status::remote_access_error);
}

TEST_F(Keys, ABadLayoutIsRefusedBeforeLibmlx5CutsItShort) {
  const std::vector<Slice> nine(9, memory.slice(0, 8));
  EXPECT_ERROR(try_to_configure({.list = nine}), EINVAL, "9 entries", "the key has 8");
  const std::array huge{Slice({0, 1U << 30, 0}), Slice({0, 1U << 30, 0})};
  EXPECT_ERROR(try_to_configure({.list = huge}), EINVAL, "2 GiB");
  const std::array far{mlx5::Stride{memory.slice(), 1, 65535}};
  EXPECT_ERROR(try_to_configure({.interleaved = far}), EINVAL, "65536");
  const std::array stride{mlx5::Stride{memory.slice(0, 100), 10, 20}};
  try_to_configure({.interleaved = stride, .rounds = 4});
  EXPECT_ERROR(try_to_configure({.interleaved = stride, .rounds = 5}), ERANGE);
  EXPECT_ERROR(try_to_configure({.interleaved = stride, .rounds = 0}), EINVAL, "a round");
  EXPECT_ERROR(try_to_configure({.list = std::span(nine).first(1), .interleaved = stride}), EINVAL,
               "not both");
  EXPECT_ERROR(try_to_configure({.access = Access::on_demand}), EINVAL, "on_demand");

  qp = connected({.requests = mlx5::Requests::map_list});
  EXPECT_ERROR(try_to_configure({.list = std::span(nine).first(5)}), EINVAL, "max_inline_data of 76");
  key.close();
  EXPECT_ERROR(try_to_configure({}), EBADF, "memory key");
  EXPECT_ERROR(mlx5::create_key(pd, {.flags = mlx5::KeyFlags::block_signature}), EOPNOTSUPP, "no signature");
}

TEST_F(Keys, TheCardCopies) {
  fill(bytes(0, 3000), 3);
  mlx5::Batch batch(qp);
  EXPECT_ERROR(void(batch.copy(memory.slice(4096, 10), memory.slice(0, 11))), ERANGE);
  EXPECT_ERROR(void(batch.copy(memory.slice(4096), memory.slice(0, 0))), EINVAL, "one byte");
  batch.copy(memory.slice(4096), memory.slice(0, 3000)).signaled(5);
  batch.submit();
  EXPECT_EQ(sent(qp).check().id(), 5U);
  EXPECT_TRUE(holds(bytes(4096, 3000), 3));
}

TEST_F(Keys, AHandMadeEntryRuns) {
  struct {
    mlx5_wqe_ctrl_seg control;
    mlx5_wqe_raddr_seg remote;
    mlx5_wqe_data_seg data;
  } entry{};
  mlx5dv_set_ctrl_seg(&entry.control, 0, MLX5_OPCODE_RDMA_WRITE, 0, qp.number(), MLX5_WQE_CTRL_CQ_UPDATE, 3,
                      0, 0);
  entry.remote = {htobe64(memory.iova() + 512), htobe32(memory.rkey())};
  mlx5dv_set_data_seg(&entry.data, 40, memory.lkey(), memory.iova());
  const auto raw = std::as_bytes(std::span(&entry, 1));
  fill(bytes(0, 40), 4);
  mlx5::Batch batch(qp);
  EXPECT_ERROR(void(batch.raw(raw.first(32))), EINVAL, "says 48");
  batch.raw(raw).id(6);
  batch.submit();
  EXPECT_EQ(sent(qp).check().id(), 6U);
  EXPECT_TRUE(holds(bytes(512, 40), 4));
}

TEST_F(Keys, AHandMadeEntryOnUdNeedsNoDestination) {
  qp = mlx5::create_qp(pd, {.type = QpType::ud}, {.requests = mlx5::Requests::raw});
  qp.activate();
  mlx5_wqe_ctrl_seg entry{};
  mlx5dv_set_ctrl_seg(&entry, 0, MLX5_OPCODE_NOP, 0, qp.number(), MLX5_WQE_CTRL_CQ_UPDATE, 1, 0, 0);
  mlx5::Batch batch(qp);
  batch.raw(std::as_bytes(std::span(&entry, 1))).id(6);
  batch.submit();
  EXPECT_EQ(sent(qp).check().id(), 6U);
}

// libmlx5 offers every builder once one is asked for, and then crashes in its copy.
TEST_F(Keys, ARequestThatTheQpLacksIsRefused) {
  qp = connected({.requests = mlx5::Requests::raw});
  EXPECT_ERROR(void(mlx5::Batch(qp).copy(memory.slice(8, 8), memory.slice(0, 8))), EOPNOTSUPP, "copy");
  EXPECT_ERROR(try_to_configure({}), EOPNOTSUPP, "configure_key");
  EXPECT_ERROR(void(mlx5::Batch(pd.create_qp({.operations = Operations::send}))), EINVAL, "direct verbs");
}

// libmlx5 would write any number of strides into its entry. How much room it grants depends on its release.
TEST_F(Keys, AQpWithoutSlicesRefusesALongLayout) {
  const CompletionQueue cq = context.create_cq();
  ibv_qp_init_attr_ex attributes{.send_cq = cq.native(),
                                 .recv_cq = cq.native(),
                                 .cap = {.max_send_wr = 1},
                                 .qp_type = IBV_QPT_RC,
                                 .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                 .pd = pd.native()};
  const mlx5dv_qp_init_attr own{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
                                .send_ops_flags = MLX5DV_QP_EX_WITH_MKEY_CONFIGURE};
  qp = mlx5::create_qp(context, attributes, &own, {pd, cq});
  const std::vector strides(6, mlx5::Stride{memory.slice(), 8, 8});
  EXPECT_ERROR(try_to_configure({.interleaved = strides, .rounds = 1}), EINVAL,
               "7 entries, but the QP has room for");
}

}  // namespace
}  // namespace verbsmith::test
