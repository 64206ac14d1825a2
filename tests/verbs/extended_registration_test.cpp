// ibv_reg_mr_ex, provider buffers and DMA handles.
#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

class Registration : public testing::Test, protected Pair {
 protected:
  void expect_writable(const MemoryRegion& region) {
    fill(client.bytes(0, 64), 4);
    client.qp.post_write(client.memory.slice(0, 64), region.remote());
    client.sent();
    EXPECT_TRUE(holds(region.bytes().first(64), 4));
  }
};

TEST_F(Registration, TheExtendedCallTakesAnAddressAndAnIova) {
  const auto memory = std::make_shared<std::array<std::byte, 64>>();
  const std::uint64_t iova = 0x700000 + reinterpret_cast<std::uintptr_t>(memory.get()) % getpagesize();
  const newer::MrInitAttr wanted{.length = memory->size(),
                                 .access = static_cast<int>(full_access),
                                 .comp_mask = newer::IBV_REG_MR_MASK_ADDR | newer::IBV_REG_MR_MASK_IOVA,
                                 .iova = iova,
                                 .addr = memory.get()};
  MemoryRegion region;
  REQUIRE_SUPPORT(region = server.pd.register_memory(wanted, {memory}));
  EXPECT_EQ(region.iova(), iova);
  EXPECT_EQ(memory.use_count(), 2);
  expect_writable(region);

  for (const std::uint64_t mask :
       {std::uint64_t{0}, newer::IBV_REG_MR_MASK_FD, newer::IBV_REG_MR_MASK_ADDR | newer::IBV_REG_MR_MASK_FD,
        newer::IBV_REG_MR_MASK_ADDR | newer::IBV_REG_MR_MASK_FD_OFFSET}) {
    EXPECT_ERROR(server.pd.register_memory({.length = 64, .comp_mask = mask, .addr = memory.get()}, {}),
                 EINVAL);
  }
  for (const std::uint64_t mask : {newer::IBV_REG_MR_MASK_BUF, newer::IBV_REG_MR_MASK_DMAH}) {
    EXPECT_ERROR(server.pd.register_memory({.comp_mask = mask}, {}), EBADF, "is empty");
  }
}

TEST_F(Registration, ARegionKeepsItsBuffer) {
  ProviderBuffer buffer;
  REQUIRE_SUPPORT(buffer = server.pd.allocate_buffer(10'000));
  EXPECT_EQ(buffer.pd(), server.pd);
  EXPECT_EQ(buffer.bytes().size(), 10'000U);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.bytes().data()) % getpagesize(), 0U);
  const MemoryRegion region = server.pd.register_buffer(buffer, 5000, 5000, full_access);
  EXPECT_EQ(region.bytes().data(), &buffer.bytes()[5000]);
  buffer.close();
  EXPECT_ERROR(buffer.bytes(), EBADF, "provider buffer");
  expect_writable(region);
}

TEST_F(Registration, ABufferServesOnlyItsOwnDomainAndRange) {
  ProviderBuffer buffer;
  REQUIRE_SUPPORT(buffer = server.pd.allocate_buffer(4096));
  EXPECT_ERROR(server.context.create_pd().register_buffer(buffer, 0, 8), EINVAL, "another protection domain");
  EXPECT_ERROR(server.pd.register_buffer(buffer, 1, 4096), EINVAL, "offset 1", "has 4096 bytes");
  EXPECT_ERROR(server.pd.register_buffer(buffer, SIZE_MAX, 2), EINVAL, "has 4096 bytes");
  EXPECT_ERROR(server.pd.register_buffer(buffer, 0, 8, Access::remote_write), EINVAL, "LOCAL_WRITE");
  const newer::MrInitAttr overrun{.length = 9000,
                                  .access = IBV_ACCESS_LOCAL_WRITE,
                                  .comp_mask = newer::IBV_REG_MR_MASK_ADDR | newer::IBV_REG_MR_MASK_BUF,
                                  .addr = buffer.bytes().data(),
                                  .buf = buffer.native()};
  EXPECT_ERROR(server.pd.register_memory(overrun, {buffer}), EINVAL, "offset 0", "has 4096 bytes");
  EXPECT_ERROR(buffer.export_dmabuf(), ENODATA, "not a dma-buf");
}

TEST_F(Registration, ADomainThatAllowsUnprotectedMemoryAllocatesBuffers) {
  REQUIRE_SUPPORT(server.pd.allocate_buffer(64));
  ProtectionDomain domain;
  REQUIRE_SUPPORT(domain = server.pd.create_parent_domain({.allow_unprotected_memory = true}));
  expect_writable(domain.register_buffer(domain.allocate_buffer(64), 0, 64, full_access));
}

TEST_F(Registration, ARegionKeepsItsDmaHandle) {
  const DmaHandleOptions hints{
      .cpu = sched_getcpu(), .processing_hint = 3, .memory_type = MemoryType::volatile_memory};
  DmaHandle handle;
  REQUIRE_SUPPORT(handle = server.context.create_dma_handle(hints));
  EXPECT_EQ(handle.context(), server.context);
  EXPECT_ERROR(client.pd.allocate(64, full_access, {.dma_handle = handle}), EINVAL, "another context");
  EXPECT_ERROR(server.pd.allocate(64, Access::on_demand, {.dma_handle = handle}), EOPNOTSUPP);
  const MemoryRegion region = server.pd.allocate(64, full_access, {.dma_handle = handle});
  handle.close();
  expect_writable(region);
}

TEST_F(Registration, ImpossibleHintsAreRefused) {
  const Context& context = server.context;
  REQUIRE_SUPPORT(context.create_dma_handle(DmaHandleOptions{.processing_hint = 0}));
  EXPECT_ERROR(context.create_dma_handle(DmaHandleOptions{.processing_hint = 4}), EINVAL);
  EXPECT_ERROR(context.create_dma_handle(DmaHandleOptions{.cpu = 1 << 20, .processing_hint = 0}), EINVAL);
  EXPECT_ERROR(
      context.create_dma_handle(DmaHandleOptions{.processing_hint = 0, .memory_type = MemoryType{2}}),
      any_errno);
}

TEST(Registers, AreWrittenBigEndianAndOnlyWhereAligned) {
  alignas(8) std::array<std::uint8_t, 16> page{};
  write_register_be64(page.data(), 0x0102030405060708);
  to_device_barrier();
  write_register_be32(&page[8], 0x090a0b0c);
  from_device_barrier();
  EXPECT_ERROR(write_register_be64(&page[4], 0), EINVAL, "multiple of 8");
  EXPECT_ERROR(write_register_be32(nullptr, 0), EINVAL, "0x0");
  EXPECT_EQ(page, (std::array<std::uint8_t, 16>{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}));
}

}  // namespace
}  // namespace verbsmith::test
