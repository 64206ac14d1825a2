#include "verbsmith/device_memory.hpp"

#include "verbs/resource.hpp"
#include "verbsmith/context.hpp"

namespace verbsmith {

using namespace detail;

namespace {

int unimport_memory(void* memory) {
  verbs().unimport_dm(static_cast<ibv_dm*>(memory));
  return 0;
}

void check_copy(int result, const ibv_dm* memory, std::uint64_t offset, std::size_t size) {
  if (result == 0) return;
  const Failure failure(result);
  throw failure.error(memory->context, format("copy {} bytes at offset {} of device memory", size, offset));
}

}  // namespace

DeviceMemory Context::allocate_device_memory(std::size_t size, std::uint32_t log_alignment) const {
  return allocate_device_memory({.length = size, .log_align_req = log_alignment});
}

DeviceMemory Context::allocate_device_memory(ibv_alloc_dm_attr attributes) const {
  if (ibv_dm* memory = ibv_alloc_dm(live(*this), &attributes)) return DeviceMemory::adopt(memory, {*this});
  throw Failure(see_errno).explained(native(), "allocate device memory", [&]() -> Problem {
    const std::uint64_t limit = query_device_ex().max_dm_size;
    if (limit == 0 || attributes.length <= limit) return std::nullopt;
    return format("the length is {}, but max_dm_size is {}", attributes.length, limit);
  });
}

DeviceMemory Context::import_device_memory(std::uint32_t handle) const {
  ibv_dm* memory = check(verbs().import_dm(live(*this), handle), native(), "import device memory");
  return DeviceMemory(wrap_as<Resource>(memory, Ownership::owned, {*this}, unimport_memory));
}

Context DeviceMemory::context() const { return parent_of<Context>(*this, live(*this)->context); }

int DeviceMemory::export_dmabuf() const {
  const int descriptor = verbs().dm_export_dmabuf_fd(live(*this));
  if (descriptor < 0) fail(see_errno, native()->context, "export device memory as a dma-buf");
  return descriptor;
}

void DeviceMemory::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  check_copy(ibv_memcpy_to_dm(live(*this), offset, bytes.data(), bytes.size()), native(), offset,
             bytes.size());
}

void DeviceMemory::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  check_copy(ibv_memcpy_from_dm(bytes.data(), live(*this), offset, bytes.size()), native(), offset,
             bytes.size());
}

}  // namespace verbsmith
