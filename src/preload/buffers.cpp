// Provider buffers and extended registration, which are newer than the oldest headers that we build with.

#include <sys/mman.h>

#include <cstdint>
#include <memory>

#include "preload/export.hpp"
#include "soft/refusal.hpp"
#include "soft/soft.hpp"

namespace verbsmith::preload {
namespace {

using soft::refuse;

/// What `ibv_buf*` points to. Any memory suits the soft device.
struct Buffer {
  ibv_pd* pd;
  void* address;
  std::size_t size;
};

enum Field : std::uint8_t {
  has_iova = 1,
  has_address = 2,
  has_fd = 4,
  has_fd_offset = 8,
  has_dmah = 16,
  has_buffer = 32
};

/// `ibv_mr_init_attr`. A caller's struct may end after the last field that its mask names.
struct Registration {
  std::size_t length;
  int access;
  std::uint64_t mask;
  std::uint64_t iova;
  void* address;
  int fd;
  std::uint64_t fd_offset;
  void* dmah;
  const Buffer* buffer;

  [[nodiscard]] bool has(std::uint64_t fields) const { return (mask & fields) != 0; }
};

void check_within(const Buffer* buffer, const ibv_pd* pd, const void* address, std::size_t length) {
  if (buffer == nullptr || buffer->pd != pd) refuse(EINVAL, "the buffer was not allocated in this PD");
  const auto offset =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(buffer->address);
  if (offset > buffer->size || length > buffer->size - offset)
    refuse(EINVAL, "the range is not within the buffer");
}

}  // namespace

extern "C" {

[[gnu::used]] static void* allocate_buffer(ibv_pd* pd, std::size_t size, Buffer** handle) {
  return soft::pointer_result([&] {
    auto buffer = std::make_unique<Buffer>(Buffer{pd, nullptr, size});
    buffer->address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer->address == MAP_FAILED) soft::refuse_errno("allocate a buffer");
    *handle = buffer.release();
    return (*handle)->address;
  });
}

[[gnu::used]] static void free_buffer(Buffer* handle) {
  if (const std::unique_ptr<Buffer> buffer{handle}) ::munmap(buffer->address, buffer->size);
}

[[gnu::used]] static ibv_mr* register_extended(ibv_pd* pd, const Registration* request) {
  return soft::pointer_result([&] {
    if (request->has(has_dmah) || request->mask >= std::uint64_t{has_buffer} << 1) {
      refuse(EOPNOTSUPP, "comp_mask {:#x} has DMA handles or unknown bits", request->mask);
    }
    if (request->has(has_fd) == request->has(has_address) ||
        (request->has(has_buffer) && request->has(has_fd | has_fd_offset))) {
      refuse(EINVAL, "comp_mask {:#x} must name either an address or a descriptor", request->mask);
    }
    if (request->has(has_fd)) {
      return soft::verbs::reg_dmabuf_mr(pd, request->has(has_fd_offset) ? request->fd_offset : 0,
                                        request->length, request->has(has_iova) ? request->iova : 0,
                                        request->fd, request->access);
    }
    if (request->has(has_buffer)) check_within(request->buffer, pd, request->address, request->length);
    const auto iova =
        request->has(has_iova) ? request->iova : reinterpret_cast<std::uintptr_t>(request->address);
    return soft::verbs::reg_mr_iova2(pd, request->address, request->length, iova, request->access);
  });
}

[[gnu::used]] static ibv_mr* register_buffer(ibv_pd* pd, const Buffer* buffer, void* address,
                                             std::size_t length, int access) {
  const Registration request{.length = length,
                             .access = access,
                             .mask = has_address | has_buffer,
                             .address = address,
                             .buffer = buffer};
  return register_extended(pd, &request);
}
}

}  // namespace verbsmith::preload

VERBSMITH_ALIASES(register_extended, "IBVERBS_1.15", ibv_reg_mr_ex)
VERBSMITH_ALIASES(allocate_buffer, "IBVERBS_1.17", ibv_alloc_buf)
VERBSMITH_ALIASES(free_buffer, "IBVERBS_1.17", ibv_free_buf)
VERBSMITH_ALIASES(register_buffer, "IBVERBS_1.17", ibv_reg_buf_mr)
