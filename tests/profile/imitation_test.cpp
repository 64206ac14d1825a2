// The soft device under a profile refuses what the described device would.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "support/fixture.hpp"
#include "verbsmith/mlx5/device.hpp"

namespace verbsmith {
namespace {

using test::patience;

constexpr std::string_view profile = R"({"devices": [
  {"name": "small0", "max_qp": 2, "max_mr": 9, "max_qp_wr": 64, "max_sge": 2, "max_cqe": 127,
   "max_mr_size": 65536,
   "max_srq": 0, "atomic_cap": "NONE", "device_cap_flags": [], "completion_timestamp_mask": 0,
   "odp_caps": {"general_caps": []}, "tso_caps": {"max_tso": 0, "supported_qpts": []},
   "ports": [{"max_mtu": 1024, "max_msg_sz": 4096}]},
  {"name": "ib0", "mlx5": {}, "ports": [{"link_layer": "InfiniBand", "lid": 12}]},
  {"name": "ib1", "mlx5": {}, "ports": [{"link_layer": "InfiniBand", "lid": 13},
                                        {"link_layer": "InfiniBand", "active_speed": 16}]}]})";

class Imitation : public testing::Test {
 protected:
  /// No other test of this program lists the devices, so the settings come in time.
  static void SetUpTestSuite() {
    const int file = memfd_create("profile", MFD_CLOEXEC);
    ASSERT_EQ(write(file, profile.data(), profile.size()), std::ssize(profile));
    setenv("VERBSMITH_PROFILE", ("/proc/self/fd/" + std::to_string(file)).c_str(), 1);
    setenv("VERBSMITH_DRIVER", "soft", 1);
  }

  Context small = Context::open("small0");
  ProtectionDomain pd = small.create_pd();
};

TEST_F(Imitation, EnforcesTheLimits) {
  EXPECT_ERROR(small.create_cq(128), EINVAL, "max_cqe of 127");
  EXPECT_ERROR(pd.create_qp({.capacity = {.max_send_wr = 65}}), EINVAL, "max_qp_wr of 64");
  EXPECT_ERROR(pd.create_qp({.capacity = {.max_recv_sge = 3}}), EINVAL, "max_sge of 2");
  EXPECT_ERROR(pd.allocate(65'537), EINVAL, "max_mr_size");
  std::vector<MemoryRegion> regions;
  const auto register_many = [&] {
    while (regions.size() < 10) regions.push_back(pd.allocate(8));
  };
  EXPECT_ERROR(register_many(), ENOMEM, "max_mr");
  regions.clear();

  const QueuePair first = pd.create_qp({});
  const QueuePair second = pd.create_qp({});
  EXPECT_ERROR(pd.create_qp({}), ENOMEM, "max_qp");
  EXPECT_ERROR(first.connect(first.address(), {.mtu = Mtu::bytes_2048}), EINVAL, "max_mtu of 1024");

  second.connect(second.address());
  const MemoryRegion memory = pd.allocate(4097);
  second.post_send(memory.slice());
  EXPECT_EQ(to_native(second.send_cq().wait(patience).status()), IBV_WC_LOC_LEN_ERR);
}

TEST_F(Imitation, NamesTheFeatureThatItLacksAndItself) {
  EXPECT_ERROR(small.open_xrc_domain(), EOPNOTSUPP, "XRC", "small0");
  EXPECT_ERROR(pd.create_srq(SrqOptions{}), EOPNOTSUPP, "SRQ", "small0");
  EXPECT_ERROR(pd.create_window(WindowType{IBV_MW_TYPE_1}), EOPNOTSUPP, "window", "small0");
  EXPECT_ERROR(pd.allocate(1, Access::on_demand), EOPNOTSUPP, "demand", "small0");
  EXPECT_ERROR(small.create_extended_cq({.entries = 1, .fields = CompletionFields::timestamp}), EOPNOTSUPP,
               "timestamp", "small0");
  const QueuePair qp = pd.create_qp({});
  const MemoryRegion memory = pd.allocate(8);
  qp.connect(qp.address());
  EXPECT_ERROR(qp.post_fetch_add(memory.slice(), memory.remote(), 1), EOPNOTSUPP, "atomic", "small0");
  EXPECT_ERROR(pd.create_qp({.type = QpType::raw_packet, .max_tso_header = 64}), EOPNOTSUPP, "TSO", "small0");
  EXPECT_ERROR(Context::open("ib0").create_pd().create_qp({.type = QpType::raw_packet}), EOPNOTSUPP,
               "raw packet", "ib0");
}

TEST_F(Imitation, TheDefaultDeviceIsTheFirstThatIsUp) {
  EXPECT_EQ(Context::open().name(), "small0");
  const Faults first("port-down:device=small0");
  EXPECT_EQ(Context::open().name(), "ib0");
  const Faults unopenable("verb:name=ibv_open_device,device=ib0,errno=EACCES");
  EXPECT_EQ(Device::find().name(), "ib1");
  const Faults first_port("port-down:device=ib1,port=1");
  EXPECT_EQ(Device::find().name(), "ib1") << "its second port is up";
  const Faults all("port-down");
  EXPECT_EQ(Context::open().name(), "small0");
}

TEST_F(Imitation, TheDefaultMlx5DeviceIsOneThatIsUp) {
  EXPECT_EQ(mlx5::open().name(), "ib0");
  const Faults unplugged("port-down:device=ib0");
  EXPECT_EQ(mlx5::open().name(), "ib1");
}

TEST_F(Imitation, APortsSpeedFollowsFromItsLanes) {
  const Context context = Context::open("ib1");
  EXPECT_EQ(context.query_port_speed(1), 1000U);
  EXPECT_EQ(context.query_port_speed(2), 560U);
}

TEST_F(Imitation, ADrainedQpChangesItsPort) {
  const Context context = Context::open("ib1");
  EXPECT_TRUE(has(context.features(), DeviceFeatures::change_port));
  const ProtectionDomain domain = context.create_pd();
  const QueuePair from = domain.create_qp({});
  const QueuePair to = Context::open("ib0").create_pd().create_qp({});
  test::connect(from, to);
  ibv_qp_attr moved{.qp_state = IBV_QPS_SQD, .port_num = 2};
  from.modify(moved, IBV_QP_STATE);
  moved.ah_attr = {.dlid = 12, .port_num = 2};
  from.modify(moved, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_AV);
  moved.qp_state = IBV_QPS_RTS;
  from.modify(moved, IBV_QP_STATE);

  const Faults old_port("port-down:device=ib1,port=1");
  to.post_recv({});
  from.post_send({}, {.immediate = 5});
  EXPECT_EQ(to.recv_cq().wait(patience).check().immediate(), 5U);
}

TEST_F(Imitation, InfinibandDevicesReachEachOtherByLidAlone) {
  const QueuePair from = Context::open("ib0").create_pd().create_qp({});
  const QueuePair to = Context::open("ib1").create_pd().create_qp({});
  from.connect({.qp_num = to.number(), .psn = to.address().psn, .lid = 13});
  to.connect({.qp_num = from.number(), .psn = from.address().psn, .lid = 12});
  to.post_recv({});
  from.post_send({}, {.immediate = 5});
  EXPECT_EQ(to.recv_cq().wait(patience).check().immediate(), 5U);
}

}  // namespace
}  // namespace verbsmith
