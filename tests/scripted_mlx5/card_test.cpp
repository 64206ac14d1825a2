// The real libibverbs and libmlx5, on the card that kernel.cpp plays.
#include <gmock/gmock.h>

#include "verbsmith/mlx5/device.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith {
namespace {

using testing::FieldsAre;

TEST(ScriptedCard, ReportsEveryCapability) {
  const mlx5dv_context found = mlx5::query_device(mlx5::open());
  constexpr std::uint32_t raw_packet = 1U << IBV_QPT_RAW_PACKET;
  EXPECT_EQ(found.version, 0);
  EXPECT_EQ(found.flags, MLX5DV_CONTEXT_FLAGS_CQE_V1 | MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED |
                             MLX5DV_CONTEXT_FLAGS_CQE_128B_PAD);
  EXPECT_EQ(found.comp_mask, to_native(mlx5::all_capabilities));
  EXPECT_THAT(found.cqe_comp_caps,
              FieldsAre(48, MLX5DV_CQE_RES_FORMAT_HASH | MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX));
  EXPECT_THAT(found.sw_parsing_caps, FieldsAre(MLX5DV_SW_PARSING | MLX5DV_SW_PARSING_CSUM, raw_packet));
  EXPECT_THAT(found.striding_rq_caps, FieldsAre(6, 13, 9, 16, raw_packet | 1U << IBV_QPT_UD));
  EXPECT_EQ(found.tunnel_offloads_caps,
            MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_GRE | MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_GENEVE);
  EXPECT_EQ(found.max_dynamic_bfregs, 96U);
  EXPECT_EQ(found.max_clock_info_update_nsec, 123'456'789U);
  EXPECT_EQ(found.flow_action_flags,
            MLX5DV_FLOW_ACTION_FLAGS_ESP_AES_GCM | MLX5DV_FLOW_ACTION_FLAGS_ESP_AES_GCM_SPI_STEERING);
  EXPECT_EQ(found.dc_odp_caps, IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_READ);
}

TEST(ScriptedCard, FillsInOnlyWhatIsAskedFor) {
  using enum mlx5::Capabilities;
  const mlx5dv_context found = mlx5::query_device(Context::open("mlx5_0"), striding_rq | dynamic_bfregs);
  EXPECT_EQ(mlx5::Capabilities{found.comp_mask}, striding_rq | dynamic_bfregs);
  EXPECT_EQ(found.max_dynamic_bfregs, 96U);
  EXPECT_EQ(found.cqe_comp_caps.max_num, 0U);
}

TEST(ScriptedCard, ItsContextServesTheOrdinaryVerbs) {
  const Context context = mlx5::open("mlx5_0");
  EXPECT_EQ(context.query_device_ex().tso_caps.max_tso, 1U << 18);
  EXPECT_EQ(context.query_port().lid, 7);
  EXPECT_EQ(context.create_pd().native()->handle, 42U);
}

TEST(ScriptedCard, TheAttributesReachTheKernel) {
  EXPECT_THAT([] { return mlx5::open("mlx5_0", mlx5::OpenFlags::devx); },
              testing::Throws<Error>(testing::Property(&Error::code, std::errc::operation_not_permitted)));
}

}  // namespace
}  // namespace verbsmith
