#include "verbsmith/mlx5/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "mlx5/library.hpp"
#include "verbs/creators.hpp"
#include "verbsmith/mlx5/expose.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith::mlx5 {

using namespace detail;

DeviceMemory allocate_device_memory(const Context& context, std::size_t size, DeviceMemoryType type,
                                    std::uint32_t log_alignment) {
  ibv_context* native = live(context);
  const std::string action = format("allocate {} bytes of device memory of type {}", size, to_string(type));
  ibv_alloc_dm_attr attributes{.length = size, .log_align_req = log_alignment};
  mlx5dv_alloc_dm_attr own{.type = static_cast<mlx5dv_alloc_dm_type>(type)};
  return DeviceMemory::adopt(
      check(VERBSMITH_MLX5(native, mlx5dv_alloc_dm)(native, &attributes, &own), native, action), {context});
}

DeviceMemoryOperation::DeviceMemoryOperation(const DeviceMemory& memory, std::uint8_t operation) {
  ibv_context* context = live(memory)->context;
  const std::size_t size = expose(memory).length;
  const std::string action = format("map the operation {} of device memory", unsigned{operation});
  void* address =
      check(VERBSMITH_MLX5(context, mlx5dv_dm_map_op_addr)(memory.native(), operation), context, action);
  // libmlx5 maps the memory's length in whole pages, and leaves the unmapping to its caller.
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(address) % page;
  const std::size_t mapped = (size + page - 1) / page * page;
  mapping_ = {address,
              [memory, lead, mapped](void* start) { munmap(static_cast<char*>(start) - lead, mapped); }};
  size_ = std::min(size, mapped - lead);
}

void* DeviceMemoryOperation::word_at(std::size_t offset, std::size_t width) const {
  check_range(offset, width, mapping_ ? size_ : 0);
  if (offset % width != 0)
    throw Error(EINVAL, format("a word of {} bytes at offset {} is not aligned", width, offset));
  return static_cast<char*>(mapping_.get()) + offset;
}

MemoryRegion register_dmabuf(const ProtectionDomain& pd, int descriptor, std::uint64_t offset,
                             std::size_t size, Access access, DmabufFlags flags, std::uint64_t iova) {
  ibv_context* context = live(pd)->context;
  ibv_mr* region = VERBSMITH_MLX5(context, mlx5dv_reg_dmabuf_mr)(
      pd.native(), offset, size, iova, descriptor, static_cast<int>(access), static_cast<int>(flags));
  if (region != nullptr) return adopt_unmapped(region, iova, size, access, {pd});
  throw Failure(see_errno).explained(context, "register a dma-buf",
                                     [&] { return rules::mr_access_problem(to_native(access)); });
}

}  // namespace verbsmith::mlx5
