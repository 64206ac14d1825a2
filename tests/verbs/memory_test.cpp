// Every kind of registered memory, windows on it, and the domains that hold it.
#include <sys/mman.h>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

class Memory : public testing::Test, protected Pair {
 protected:
  Memory() : Pair({.qp = {.operations = Operations::bind_window | Operations::local_invalidate}}) {
    fill(client.memory.bytes(), 1);
  }

  /// How the client's write of `size` bytes ends.
  [[nodiscard]] Status write_to(const RemoteSlice& remote, std::size_t size = 64) const {
    client.qp.post_write(client.memory.slice(0, size), remote);
    return client.next_send().status();
  }
  [[nodiscard]] std::uint64_t paging_features() const {
    return server.context.query_device_ex().odp_caps.general_caps;
  }
};

TEST_F(Memory, AllocatedIsZeroedAndAligned) {
  const MemoryRegion region = server.pd.allocate(5000);
  EXPECT_EQ(region.bytes().size(), 5000U);
  EXPECT_EQ(region.iova() % getpagesize(), 0U);
  EXPECT_TRUE(untouched(region.bytes()));
  EXPECT_ERROR(server.pd.allocate(SIZE_MAX / 2), ENOMEM, "cannot allocate");
}

TEST_F(Memory, OfTheCallerIsUsedInPlaceAndItsOwnerKept) {
  auto buffer = std::make_shared<std::array<std::byte, 100>>();
  const std::weak_ptr watched = buffer;
  MemoryRegion region =
      server.pd.register_memory(std::span(*buffer).subspan(3, 64), full_access, {.keep_alive = {buffer}});
  buffer.reset();
  const RemoteSlice remote = region.remote();
  EXPECT_EQ(write_to(remote), Status::success);
  EXPECT_TRUE(holds(std::span(*watched.lock()).subspan(3, 64), 1));
  region.close();
  EXPECT_TRUE(watched.expired());
  EXPECT_EQ(write_to(remote), Status::remote_access_error);
}

TEST_F(Memory, IsNamedByItsIova) {
  const MemoryRegion region = server.pd.allocate(4096, full_access, {.iova = 0x10000});
  EXPECT_EQ(region.slice(8).address(), 0x10008U);
  EXPECT_EQ(write_to({0x10008, 64, region.rkey()}), Status::success);
  EXPECT_TRUE(holds(region.bytes().subspan(8, 64), 1));
}

TEST_F(Memory, ReregistrationChangesTheAccess) {
  REQUIRE_SUPPORT(server.memory.reregister(Access::local_write | Access::remote_read));
  EXPECT_EQ(write_to(server.memory.remote()), Status::remote_access_error);
}

TEST_F(Memory, ReregistrationChangesTheDomainAndKeepsTheNewOneAlive) {
  const MemoryRegion region = server.context.create_pd().allocate(64, full_access);
  REQUIRE_SUPPORT(region.reregister(server.pd));
  EXPECT_EQ(region.pd(), server.pd);
  EXPECT_EQ(write_to(region.remote()), Status::success);
  region.reregister(server.context.create_pd());
  EXPECT_EQ(region.pd().allocate(8).size(), 8U);
  EXPECT_EQ(write_to(region.remote()), Status::remote_access_error);
}

TEST_F(Memory, ReregistrationChangesTheRange) {
  const auto buffer = std::make_shared<std::array<std::byte, 64>>();
  const MemoryRegion copy = server.memory;
  REQUIRE_SUPPORT(server.memory.reregister(*buffer, {buffer}));
  EXPECT_EQ(copy.bytes().data(), buffer->data());
  EXPECT_EQ(write_to(copy.remote()), Status::success);
  EXPECT_TRUE(holds(*buffer, 1));
}

class Window : public Memory, public testing::WithParamInterface<WindowType> {
 protected:
  void SetUp() override {
    REQUIRE_FEATURE(has(server.context.features(), DeviceFeatures::memory_window));
    window = server.pd.create_window(GetParam());
  }

  MemoryRegion region = server.pd.allocate(4096, Access::local_write | Access::window_bind);
  MemoryWindow window;
};
INSTANTIATE_TEST_SUITE_P(, Window, testing::Values(WindowType::type_1, WindowType::type_2),
                         [](const auto& type) { return to_string(type.param); });

TEST_P(Window, OpensJustItsPartOfTheRegion) {
  EXPECT_ERROR(server.qp.post_bind(window, {region, 4090, 64}), ERANGE);
  const RemoteSlice remote = server.qp.post_bind(window, {region, 128, 64});
  EXPECT_EQ(server.sent().opcode(), CompletionOpcode::bind_window);
  const std::span<std::byte> bytes = region.bytes();
  region.close();  // the window holds it
  EXPECT_EQ(write_to(remote), Status::success);
  EXPECT_TRUE(holds(bytes.subspan(128, 64), 1));
  if (on_rxe()) return;  // it checks the bounds of the region, but not those of the window
  EXPECT_EQ(write_to({remote.address, 65, remote.rkey}, 65), Status::remote_access_error);
  EXPECT_TRUE(untouched(bytes.subspan(192)));
}

TEST_P(Window, IsClosedAgain) {
  const RemoteSlice remote = server.qp.post_bind(window, {region, 0, 64});
  server.sent();
  if (GetParam() == WindowType::type_1) {
    server.qp.post_bind(window, {region, 0, 0});
  } else {
    server.qp.post_invalidate(remote.rkey);
  }
  server.sent();
  EXPECT_EQ(write_to(remote), Status::remote_access_error);
}

TEST_F(Memory, AWindowBoundInABatchIsInvalidatedByThePeersSend) {
  REQUIRE_FEATURE(has(server.context.features(), DeviceFeatures::memory_window));
  const MemoryRegion region = server.pd.allocate(4096, Access::local_write | Access::window_bind);
  const MemoryWindow window = server.pd.create_window(WindowType::type_2);
  const std::uint32_t first_key = window.rkey();
  server.qp.batch().bind(window, {region, 0, 8});
  EXPECT_EQ(window.rkey(), first_key);
  auto batch = server.qp.batch();
  batch.bind(window, {region, 0, 64}).signaled();
  batch.submit();
  ASSERT_EQ(server.next_send().status(), Status::success);
  const RemoteSlice remote{region.iova(), 64, window.rkey()};
  EXPECT_EQ(write_to(remote), Status::success);

  server.qp.post_recv({});
  client.qp.post_send_with_invalidate({}, remote.rkey);
  ASSERT_EQ(client.next_send().status(), Status::success);
  // rxe invalidates the key, but may not report it.
  EXPECT_EQ(server.received().invalidated_rkey().value_or(on_rxe() ? remote.rkey : 0), remote.rkey);
  EXPECT_EQ(write_to(remote), Status::remote_access_error);
}

TEST_F(Memory, OnTheDeviceIsReachedByCopiesAndByPeers) {
  const std::uint64_t limit = server.context.query_device_ex().max_dm_size;
  REQUIRE_FEATURE(limit > 0);
  EXPECT_ERROR(server.context.allocate_device_memory(limit + 1), any_errno, "max_dm_size");
  const DeviceMemory memory = server.context.allocate_device_memory(256);
  const MemoryRegion region =
      server.pd.register_device_memory(memory, 64, 128, full_access | Access::zero_based);
  EXPECT_TRUE(region.bytes().empty());
  EXPECT_EQ(write_to(region.remote().slice(64)), Status::success);
  memory.read(128, server.bytes(0, 64));
  EXPECT_TRUE(holds(server.bytes(0, 64), 1));

  fill(server.bytes(0, 64), 2);
  memory.write(64, server.bytes(0, 64));
  client.qp.post_read(client.memory.slice(0, 64), region.remote());
  client.sent();
  EXPECT_TRUE(holds(client.bytes(0, 64), 2));
  EXPECT_ERROR(memory.write(200, server.bytes(0, 64)), any_errno, "offset 200");
}

TEST_F(Memory, PagedOnDemandFailsTheRequestOnceUnmapped) {
  REQUIRE_FEATURE(paging_features() & IBV_ODP_SUPPORT);
  void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const MemoryRegion region = server.pd.register_memory(page, 4096, full_access | Access::on_demand);
  server.pd.advise(Advice::prefetch_write, region.slice(), IBV_ADVISE_MR_FLAG_FLUSH);
  EXPECT_EQ(write_to(region.remote()), Status::success);
  EXPECT_TRUE(holds(region.bytes().first(64), 1));
  munmap(page, 4096);
  EXPECT_NE(write_to(region.remote()), Status::success);
}

TEST_F(Memory, TheWholeAddressSpaceCanBeOneRegion) {
  REQUIRE_FEATURE(paging_features() & IBV_ODP_SUPPORT_IMPLICIT);
  const MemoryRegion everything = server.pd.register_address_space(full_access);
  std::vector<std::byte> buffer(64);
  EXPECT_EQ(write_to(everything.remote().slice(reinterpret_cast<std::uintptr_t>(buffer.data()))),
            Status::success);
  EXPECT_TRUE(holds(buffer, 1));
}

TEST_F(Memory, ADescriptorThatIsNoDmaBufIsRefused) {
  EXPECT_ERROR(server.pd.register_dmabuf(-1, 0, 4096), any_errno, "dma-buf", server.context.name());
}

TEST_F(Memory, AnImportedRegionIsTheSameAndOutlivesTheImport) {
  {
    Context shared;
    REQUIRE_SUPPORT(shared = Context::import_from(dup(server.context.native()->cmd_fd)));
    const MemoryRegion imported = shared.import_pd(server.pd.handle()).import_region(server.memory.handle());
    EXPECT_EQ(imported.rkey(), server.memory.rkey());
    EXPECT_EQ(imported.size(), server.memory.size());
    EXPECT_TRUE(imported.bytes().empty());
  }
  EXPECT_EQ(write_to(client.remote), Status::success);
}

class CountingAllocator : public QueueAllocator {
 public:
  void* allocate(std::size_t size, std::size_t alignment, std::uint64_t) override {
    ++outstanding;
    const std::size_t rounded = (size + alignment - 1) / alignment * alignment;
    return std::memset(std::aligned_alloc(alignment, rounded), 0, size);
  }
  void deallocate(void* memory, std::uint64_t) noexcept override {
    --outstanding;
    std::free(memory);
  }

  int outstanding = 0;
};

TEST_F(Memory, AParentDomainSuppliesTheQueuesOfItsQps) {
  const auto allocator = std::make_shared<CountingAllocator>();
  ProtectionDomain parent;
  REQUIRE_SUPPORT(parent = server.pd.create_parent_domain(
                      {.thread_domain = server.context.create_thread_domain(), .allocator = allocator}));
  QueuePair qp = parent.create_qp({});
  EXPECT_GT(allocator->outstanding, 0);
  qp.connect(qp.address());
  qp.post_write(server.memory.slice(0, 8), server.memory.remote().slice(8));
  EXPECT_TRUE(qp.send_cq().wait(patience).ok());
  qp.close();
  EXPECT_EQ(allocator->outstanding, 0);
}

}  // namespace
}  // namespace verbsmith::test
