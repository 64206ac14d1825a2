// What the soft device announces, held against what it does; and the codes with which it refuses.
#include "driver/driver.hpp"
#include "support/fixture.hpp"
#include "support/strict.hpp"

namespace verbsmith::test {
namespace {

TEST(Announced, AreExactlyTheFeaturesThatTheDeviceHas) {
  using enum DeviceFeatures;
  EXPECT_EQ(Context::open().features(), bad_qkey_counter | change_port | current_qp_state |
                                            port_active_event | system_image_guid | rc_rnr_nak | srq_resize |
                                            memory_window | xrc | memory_extensions | memory_window_2b |
                                            raw_ip_checksum | flow_steering | flush_global | atomic_write);
}

TEST(Announced, FlushReachesAnOnDemandRegionButNoPersistentMemory) {
  constexpr Access flushes = Access::flush_global | Access::flush_persistent;
  const Pair pair({.qp = {.operations = Operations::flush},
                   .connect = {.access = flushes},
                   .access = full_access | flushes | Access::on_demand});
  const ibv_device_attr_ex device = pair.server.context.query_device_ex();
  EXPECT_NE(device.odp_caps.per_transport_caps.rc_odp_caps & newer::IBV_ODP_SUPPORT_FLUSH, 0U);
  auto batch = pair.client.qp.batch();
  batch.flush(pair.client.remote).signaled();
  batch.flush(pair.client.remote, FlushPlacement::persistent);
  batch.submit();
  EXPECT_EQ(pair.client.next_send().status(), Status::success);
  EXPECT_EQ(pair.client.next_send().status(), Status::remote_access_error);
}

TEST(Announced, AtomicWriteReachesAnOnDemandRegion) {
  const Pair pair(
      {.qp = {.operations = Operations::atomic_write}, .access = full_access | Access::on_demand});
  const ibv_device_attr_ex device = pair.server.context.query_device_ex();
  EXPECT_NE(device.odp_caps.per_transport_caps.rc_odp_caps & newer::IBV_ODP_SUPPORT_ATOMIC_WRITE, 0U);
  EXPECT_NE(device.xrc_odp_caps & newer::IBV_ODP_SUPPORT_ATOMIC_WRITE, 0U);
  auto batch = pair.client.qp.batch();
  const std::uint64_t value = 42;
  batch.atomic_write(value, pair.client.remote).signaled();
  batch.submit();
  pair.client.sent();
  EXPECT_EQ(word_at(pair.server.memory, 0), 42U);
}

TEST(Announced, WrongQkeysAreCounted) {
  const Breaks on_purpose("ah-destroyed");
  const Side side({.qp = {.type = QpType::ud}});
  side.qp.activate({.qkey = 1});
  const auto before = side.context.query_port().qkey_viol_cntr;
  const AddressHandle route = side.pd.create_address_handle(side.qp.address());
  side.qp.post_recv(side.memory.slice());
  side.qp.post_send_to({}, route.to(side.qp.number(), 2));
  side.qp.post_send_to({}, route.to(side.qp.number(), 1));
  side.received();
  EXPECT_EQ(side.context.query_port().qkey_viol_cntr, before + 1);
}

TEST(Announced, APortThatComesUpRaisesAnEventAndHasItsSpeedAgain) {
  const Context context = Context::open();
  Faults outage("port-down");
  EXPECT_EQ(context.query_port_speed(), 0U);
  outage.close();
  EXPECT_EQ(wait_for_event(context, EventType::port_active).port(), 1);
  EXPECT_EQ(context.query_port_speed(), 1000U);
  EXPECT_ERROR(context.query_port_speed(2), EINVAL, "no port 2");
}

TEST(Refused, DeviceMemoryIsNoDmaBuf) {
  EXPECT_ERROR(Context::open().allocate_device_memory(64).export_dmabuf(), EOPNOTSUPP, "dma-buf");
}

TEST(Refused, AnUnknownBitOfAMaskIsUnsupported) {
  const Side side;
  const Context& context = side.context;
  constexpr std::uint32_t unknown = 1U << 30;
  EXPECT_ERROR(context.create_parent_domain({.pd = side.pd.native(), .comp_mask = unknown}, {}), EOPNOTSUPP,
               "0x40000000");
  EXPECT_ERROR(context.allocate_device_memory({.length = 64, .comp_mask = unknown}), EOPNOTSUPP,
               "0x40000000");
  EXPECT_ERROR(context.query_clock(unknown), EOPNOTSUPP, "0x40000000");
  EXPECT_ERROR(context.create_dma_handle(newer::DmahInitAttr{.comp_mask = unknown}), EOPNOTSUPP,
               "0x40000000");
  EXPECT_ERROR(side.pd.register_memory(newer::MrInitAttr{.comp_mask = unknown}, {}), EOPNOTSUPP,
               "0x40000000");
  EXPECT_ERROR(context.create_completion_counter({.comp_mask = unknown}), EOPNOTSUPP, "0x40000000");
  EXPECT_ERROR(context.create_completion_counter({.flags = unknown}), EOPNOTSUPP, "0x40000000");
  EXPECT_ERROR(context.create_completion_counter().attach(side.qp, {.comp_mask = unknown, .op_mask = 1}),
               EOPNOTSUPP);
  ibv_td_init_attr thread_domain{.comp_mask = unknown};
  EXPECT_EQ(ibv_alloc_td(context.native(), &thread_domain), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
}

TEST(Refused, ReregistrationTellsBadInputFromTheDevicesRefusal) {
  const Side side;
  void* memory = side.memory.bytes().data();
  const auto reregister = [&](ibv_mr* region, int flags, void* address, std::size_t length, int access) {
    return driver::get().verbs.rereg_mr(region, flags, nullptr, address, length, access);
  };
  ibv_mr* region = side.memory.native();
  constexpr int moves = IBV_REREG_MR_CHANGE_TRANSLATION;
  constexpr int grants = IBV_REREG_MR_CHANGE_ACCESS;
  const MemoryRegion imported = side.pd.import_region(side.memory.handle());

  EXPECT_EQ(reregister(region, 1 << 20, nullptr, 0, 0), IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(reregister(region, moves, nullptr, 64, 0), IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(reregister(region, moves, memory, 0, 0), IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(reregister(region, moves, memory, 64, IBV_ACCESS_LOCAL_WRITE), IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(reregister(imported.native(), grants, nullptr, 0, 0), IBV_REREG_MR_ERR_INPUT);

  EXPECT_EQ(reregister(region, grants, nullptr, 0, IBV_ACCESS_REMOTE_WRITE), IBV_REREG_MR_ERR_CMD);
  EXPECT_EQ(reregister(region, IBV_REREG_MR_CHANGE_PD, nullptr, 0, 0), IBV_REREG_MR_ERR_CMD);
  EXPECT_EQ(reregister(region, moves, reinterpret_cast<void*>(8), 64, 0), IBV_REREG_MR_ERR_CMD);
  EXPECT_EQ(errno, EFAULT);
  const Faults fault("verb:name=ibv_rereg_mr,nth=1");
  EXPECT_EQ(reregister(region, grants, nullptr, 0, 0), IBV_REREG_MR_ERR_CMD);
  EXPECT_EQ(reregister(region, grants, nullptr, 0, 0), 0);
}

}  // namespace
}  // namespace verbsmith::test
