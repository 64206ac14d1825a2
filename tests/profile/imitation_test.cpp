// The soft device under a profile refuses what the described device would.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "support/fixture.hpp"
#include "verbsmith/mlx5/device.hpp"

namespace verbsmith {
namespace {

using test::patience;

constexpr std::string_view profile = R"({"version": 2, "devices": [
  {"name": "small0", "max_qp": 2, "max_mr": 9, "max_qp_wr": 64, "max_sge": 2, "max_cqe": 127,
   "max_mr_size": 65536,
   "max_srq": 0, "atomic_cap": "NONE", "device_cap_flags": [], "completion_timestamp_mask": 0,
   "odp_caps": {"general_caps": []}, "tso_caps": {"max_tso": 0, "supported_qpts": []},
   "ports": [{"max_mtu": 1024, "max_msg_sz": 4096}]},
  {"name": "ib0", "mlx5": {}, "ports": [{"link_layer": "InfiniBand", "lid": 12}]},
  {"name": "ib1", "mlx5": {}, "ports": [{"link_layer": "InfiniBand", "lid": 13},
                                        {"link_layer": "InfiniBand", "active_speed": 16}]},
  {"name": "card0", "max_inline_data": 101, "num_comp_vectors": 63, "max_sge_rd": 2, "max_res_rd_atom": 20,
   "max_mcast_grp": 1,
   "ports": [{"gids": [{"index": 1, "gid": "fe80::1", "type": "RoCE v1"}, {"index": 3, "gid": "192.0.2.1"}]},
             {"state": "DOWN"}]}]})";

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

TEST_F(Imitation, EnforcesAnInlineLimitOfAnySize) {
  const Context context = Context::open("card0");
  EXPECT_EQ(context.query_inline_limit(), 101U);
  EXPECT_EQ(context.query_inline_limit(QpType::ud), 101U);
  EXPECT_EQ(small.query_inline_limit(), 1024U);
  EXPECT_ERROR(small.query_inline_limit(QpType::xrc_send), EOPNOTSUPP, "XRC");
  const ProtectionDomain domain = context.create_pd();
  EXPECT_ERROR(domain.create_qp({.capacity = {.max_inline_data = 102}}), EINVAL, "101");

  const QueuePair qp = domain.create_qp({.capacity = {.max_send_sge = 30}});
  EXPECT_EQ(qp.capacity().max_inline_data, 101U) << "the room of the SGEs must not raise it";
  qp.connect(qp.address());
  const MemoryRegion memory = domain.allocate(256);
  test::fill(memory.bytes().first(101), 1);
  EXPECT_ERROR(qp.post_send(memory.slice(0, 102), {.flags = SendFlags::inline_data}), EINVAL, "101");
  qp.post_recv(memory.slice(128, 101));
  qp.post_send(memory.slice(0, 101), {.flags = SendFlags::inline_data});
  qp.recv_cq().wait(patience).check();
  EXPECT_TRUE(test::holds(memory.bytes().subspan(128, 101), 1));
}

TEST_F(Imitation, EnforcesTheLimitsOfReads) {
  const ProtectionDomain domain = Context::open("card0").create_pd();
  const QueuePair qp = domain.create_qp({.capacity = {.max_send_sge = 3}});
  qp.connect(qp.address(), {.max_rd_atomic = 16});
  const MemoryRegion memory = domain.allocate(64, test::full_access);
  const Slice parts[] = {memory.slice(0, 8), memory.slice(8, 8), memory.slice(16, 8)};
  EXPECT_ERROR(qp.post_read(std::span(parts), memory.remote()), EINVAL, "max_sge_rd of 2");
  qp.post_read(std::span(parts).first(2), memory.remote());
  EXPECT_EQ(to_native(qp.send_cq().wait(patience).status()), IBV_WC_SUCCESS);

  const QueuePair greedy = domain.create_qp({});
  EXPECT_ERROR(greedy.connect(greedy.address(), {.max_rd_atomic = 5}), ENOMEM, "max_res_rd_atom of 20");
  const QueuePair modest = domain.create_qp({});
  EXPECT_NO_THROW(modest.connect(modest.address(), {.max_rd_atomic = 4}));
}

TEST_F(Imitation, CountsMulticastGroupsForEachDevice) {
  const QueuePair elsewhere = pd.create_qp({.type = QpType::ud});
  elsewhere.attach_multicast(Gid::parse("ff0e::1"));
  const QueuePair qp = Context::open("card0").create_pd().create_qp({.type = QpType::ud});
  qp.attach_multicast(Gid::parse("ff0e::2"));
  EXPECT_ERROR(qp.attach_multicast(Gid::parse("ff0e::3")), ENOMEM, "max_mcast_grp of 1");
}

TEST_F(Imitation, HasItsCompletionVectors) {
  const Context context = Context::open("card0");
  EXPECT_NO_THROW((void)context.create_cq({.vector = 62}));
  EXPECT_ERROR(context.create_cq({.vector = 63}), EINVAL, "63");
}

TEST_F(Imitation, ItsGidTableKeepsItsHoles) {
  const Context context = Context::open("card0");
  EXPECT_EQ(context.query_gid(1, 0), Gid{});
  EXPECT_ERROR(context.query_gid_entry(1, 2), ENODATA, "2");
  const std::vector<GidEntry> table = context.query_gid_table();
  EXPECT_EQ(table.at(0).index, 1U);
  EXPECT_EQ(table.at(0).type, GidType::roce_v1);
  EXPECT_EQ(table.at(1).index, 3U);
  EXPECT_EQ(table.at(1).gid, Gid::parse("::ffff:127.0.0.1"));
  EXPECT_EQ(table.at(2).port, 2U);
}

TEST_F(Imitation, APortThatIsDownStaysSoWhenAFaultEnds) {
  const Context context = Context::open("card0");
  Faults("port-down:device=card0,port=2").close();
  EXPECT_EQ(context.query_port(2).state, IBV_PORT_DOWN);
  EXPECT_FALSE(context.poll_event());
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
  const Faults first("port-down:device=small0 port-down:device=card0");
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
