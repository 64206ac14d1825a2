// ctest runs this twice: on the default device of either driver, and under the mlx5 profile.
#include "verbsmith/mlx5/device.hpp"

#include <cstdlib>

#include "support/fixture.hpp"

namespace verbsmith {
namespace {

using namespace std::literals;

TEST(OtherDevice, IsRefusedByName) {
  const Device device = Device::find();
  if (device.name().starts_with("mlx5")) GTEST_SKIP() << "the first device is mlx5";
  const std::string refusal = std::string(device.name()) + " is not an mlx5 device";
  EXPECT_FALSE(mlx5::is_supported(device));
  EXPECT_ERROR(mlx5::open(device.name()), EOPNOTSUPP, refusal);
  EXPECT_ERROR(mlx5::query_device(device.open()), EOPNOTSUPP, refusal);
  EXPECT_ERROR(mlx5::open("mlx5_99"), ENODEV, device.name());
  EXPECT_ERROR(mlx5::query_device(Context()), EBADF);
}

class Mlx5Profile : public testing::Test {
  void SetUp() override {
    const char* profile = std::getenv("VERBSMITH_PROFILE");
    if (profile == nullptr || profile != "mlx5"sv) GTEST_SKIP() << "needs VERBSMITH_PROFILE=mlx5";
  }
};

TEST_F(Mlx5Profile, ReportsWhatIsAskedForAndKnown) {
  const Context context = mlx5::open();
  const mlx5dv_context all = mlx5::query_device(context, ~mlx5::Capabilities::none);
  EXPECT_EQ(mlx5::Capabilities{all.comp_mask}, mlx5::all_capabilities);
  EXPECT_EQ(all.cqe_comp_caps.max_num, 64U);
  EXPECT_EQ(all.max_dynamic_bfregs, 1024U);

  const mlx5dv_context one = mlx5::query_device(context, mlx5::Capabilities::dc_odp);
  EXPECT_EQ(to_string(mlx5::Capabilities{one.comp_mask}), "dc_odp");
  EXPECT_EQ(one.dc_odp_caps,
            IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_SRQ_RECV);
  EXPECT_EQ(one.max_dynamic_bfregs, 0U);
}

TEST_F(Mlx5Profile, RefusesAttributesThatItCannotHonour) {
  EXPECT_ERROR(mlx5::open("mlx5_0", mlx5::OpenFlags::devx), EOPNOTSUPP, "DEVX");
  EXPECT_ERROR(mlx5::open(Device::find(), mlx5dv_context_attr{.comp_mask = 1}), EINVAL, "comp_mask");
}

TEST_F(Mlx5Profile, ItsContextCarriesTraffic) {
  const ProtectionDomain pd = mlx5::open("mlx5_0").create_pd();
  const MemoryRegion memory = pd.allocate(2);
  const QueuePair qp = pd.create_qp({});
  qp.connect(qp.address());
  memory.bytes()[0] = std::byte{42};
  qp.post_recv(memory.slice(1, 1));
  qp.post_send(memory.slice(0, 1));
  EXPECT_EQ(qp.recv_cq().wait(test::patience).check().byte_len(), 1U);
  EXPECT_EQ(memory.bytes()[1], std::byte{42});
}

TEST(Mlx5Card, IsQueriedThroughTheRealLibrary) {
  if (driver_name() == "soft" || !mlx5::is_supported(Device::find())) GTEST_SKIP() << "needs an mlx5 card";
  const Context context = mlx5::open(Device::find().name(), mlx5::OpenFlags::devx);
  const mlx5dv_context reported = mlx5::query_device(context, mlx5::Capabilities::dc_odp);
  EXPECT_NE(reported.flags & MLX5DV_CONTEXT_FLAGS_CQE_V1, 0U);
  EXPECT_EQ(to_string(mlx5::Capabilities{reported.comp_mask}), "dc_odp");
}

}  // namespace
}  // namespace verbsmith
