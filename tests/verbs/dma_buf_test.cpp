// Regions of dma-bufs, for which a memfd stands in. tests/python/test_dma_buf.py also has real ones.
#include <fcntl.h>
#include <sys/mman.h>

#include <fstream>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

constexpr std::size_t dma_buf_size = 1 << 20;

struct StandInBuffer {
  StandInBuffer() {
    EXPECT_EQ(::ftruncate(descriptor, dma_buf_size), 0);
    void* pages = ::mmap(nullptr, dma_buf_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    bytes = {static_cast<std::byte*>(pages), dma_buf_size};
  }
  StandInBuffer(const StandInBuffer&) = delete;
  StandInBuffer& operator=(const StandInBuffer&) = delete;
  ~StandInBuffer() {
    ::munmap(bytes.data(), bytes.size());
    ::close(descriptor);
  }

  int descriptor = ::memfd_create("stand-in", MFD_CLOEXEC);
  std::span<std::byte> bytes;
};

int mappings_of_stand_ins() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find("memfd:stand-in") != std::string::npos ? 1 : 0;
  return count;
}

class DmaBufRegion : public testing::Test {
 protected:
  void SetUp() override {
    if (!on_soft_engine()) GTEST_SKIP() << "no kernel takes a memfd for a dma-buf";
  }

  StandInBuffer buffer;
  const ProtectionDomain pd = Context::open().create_pd();
};

TEST_F(DmaBufRegion, CarriesTrafficAtItsOffsetAfterItsDescriptorIsClosed) {
  constexpr std::size_t offset = 4096 + 8;
  constexpr std::size_t length = 200'000;
  // The region comes first: see the traps of libmlx5.
  const MemoryRegion region = pd.register_dmabuf(buffer.descriptor, offset, length, full_access, 0x70000008);
  ::close(std::exchange(buffer.descriptor, -1));
  EXPECT_TRUE(region.bytes().empty());
  const QueuePair qp = pd.create_qp({});
  const Side other({.size = length});
  connect(qp, other.qp);

  fill(other.memory.bytes(), 1);
  other.qp.post_write(other.memory, region.remote());
  other.sent();
  EXPECT_TRUE(holds(buffer.bytes.subspan(offset, length), 1));
  EXPECT_TRUE(untouched(buffer.bytes.first(offset)) && untouched(buffer.bytes.subspan(offset + length)));

  fill(buffer.bytes.subspan(offset, length), 2);
  other.qp.post_recv(other.memory);
  qp.post_send(region);
  other.received();
  qp.send_cq().wait(patience).check();
  EXPECT_TRUE(holds(other.memory.bytes(), 2));

  RemoteSlice beyond = region.remote();
  beyond.address += 1;
  other.qp.post_write(other.memory, beyond);
  EXPECT_EQ(other.next_send().status(), Status::remote_access_error);
}

TEST_F(DmaBufRegion, ItsMappingGoesWithTheRegion) {
  MemoryRegion region = pd.register_dmabuf(buffer.descriptor, 0, dma_buf_size);
  EXPECT_EQ(mappings_of_stand_ins(), 2);
  EXPECT_ERROR(region.reregister(full_access), any_errno, "register");
  region.close();
  EXPECT_EQ(mappings_of_stand_ins(), 1);
}

TEST_F(DmaBufRegion, WhatAKernelWouldRefuseIsRefused) {
  const auto says = [](std::string_view words) { return driver_name() == "soft" ? words : "dma-buf"; };
  const int memfd = buffer.descriptor;
  EXPECT_ERROR(pd.register_dmabuf(-1, 0, 4096), EBADF, "dma-buf");
  EXPECT_ERROR(pd.register_dmabuf(1 << 20, 0, 4096), EBADF, says("not open"));
  EXPECT_ERROR(pd.register_dmabuf(memfd, 0, 0), EINVAL, says("length"));
  EXPECT_ERROR(pd.register_dmabuf(memfd, 4096, dma_buf_size), EINVAL, says("do not fit"));
  EXPECT_ERROR(pd.register_dmabuf(memfd, ~std::uint64_t{4095}, 8192), EINVAL, says("do not fit"));
  EXPECT_ERROR(pd.register_dmabuf(memfd, 8, 64), EINVAL, says("different places"));
  EXPECT_ERROR(pd.register_dmabuf(memfd, 0, 64, Access::remote_write), EINVAL);
  EXPECT_ERROR(pd.register_dmabuf(memfd, 0, 64, Access::on_demand), EINVAL, says("cannot have the access"));

  const int zeros = ::open("/dev/zero", O_RDWR | O_CLOEXEC);
  EXPECT_ERROR(pd.register_dmabuf(zeros, 0, 64), EINVAL, says("neither a dma-buf nor a memfd"));
  ::close(zeros);
  const int read_only = ::open(("/proc/self/fd/" + std::to_string(memfd)).c_str(), O_RDONLY | O_CLOEXEC);
  EXPECT_ERROR(pd.register_dmabuf(read_only, 0, 64), EACCES, says("read-only"));
  EXPECT_EQ(pd.register_dmabuf(read_only, 0, 64, Access::remote_read).size(), 64U);
  ::close(read_only);
  EXPECT_EQ(mappings_of_stand_ins(), 1);
}

}  // namespace
}  // namespace verbsmith::test
