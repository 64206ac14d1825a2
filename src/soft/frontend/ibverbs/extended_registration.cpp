// ibv_reg_mr_ex, and what a registration can name through it: provider buffers and DMA handles.
#include <sys/mman.h>
#include <unistd.h>

#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/frontend/ibverbs/regions.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

constexpr unsigned max_processing_hint = 3;

/// What an `ibv_buf*` points to. Any memory suits the soft device.
struct Buffer {
  static Buffer& of(ibv_buf* buffer) {
    if (buffer == nullptr) refuse(EINVAL, "a buffer is needed");
    return *reinterpret_cast<Buffer*>(buffer);
  }

  void check_covers(const ibv_pd* wanted, const void* start, std::size_t length) const {
    if (wanted != pd) refuse(EINVAL, "the buffer was allocated in another protection domain");
    const auto offset = reinterpret_cast<std::uintptr_t>(start) - reinterpret_cast<std::uintptr_t>(address);
    if (offset > size || length > size - offset) {
      refuse(EINVAL, "{} bytes at offset {} do not fit in a buffer of {} bytes", length,
             static_cast<std::ptrdiff_t>(offset), size);
    }
  }

  ibv_pd* pd;
  void* address;
  std::size_t size;
};

struct DmahHandle : newer::Dmah {
  static DmahHandle& of(ibv_dmah* handle) {
    if (handle == nullptr) refuse(EINVAL, "a DMA handle is needed");
    return static_cast<DmahHandle&>(newer::layout_of<newer::Dmah>(handle));
  }

  Owner owner;
  DmaHints hints;
};

void check_hints(const newer::DmahInitAttr& wanted) {
  const auto has = [&](std::uint32_t field) { return (wanted.comp_mask & field) != 0; };
  refuse_unknown(wanted.comp_mask, (newer::IBV_DMAH_INIT_ATTR_MASK_TPH_MEM_TYPE << 1) - 1, "comp_mask");
  if (const long count = ::sysconf(_SC_NPROCESSORS_CONF);
      has(newer::IBV_DMAH_INIT_ATTR_MASK_CPU_ID) && wanted.cpu_id >= count) {
    refuse(EINVAL, "cpu_id is {}, but the host has {} CPUs", wanted.cpu_id, count);
  }
  if (has(newer::IBV_DMAH_INIT_ATTR_MASK_PH) && wanted.ph > max_processing_hint) {
    refuse(EINVAL, "ph is {}, but a processing hint is 0 to {}", wanted.ph, max_processing_hint);
  }
  if (has(newer::IBV_DMAH_INIT_ATTR_MASK_TPH_MEM_TYPE) && wanted.tph_mem_type > newer::IBV_TPH_MEM_TYPE_PM) {
    refuse(EINVAL, "tph_mem_type is {}, which is neither IBV_TPH_MEM_TYPE_VM nor _PM", wanted.tph_mem_type);
  }
}

// The struct of an older caller ends after the last member that its mask can name.
ibv_mr* register_extended(PdHandle& pd, const newer::MrInitAttr& wanted) {
  const auto has = [&](std::uint64_t fields) { return (wanted.comp_mask & fields) != 0; };
  const auto has_all = [&](std::uint64_t fields) { return (wanted.comp_mask & fields) == fields; };
  refuse_unknown(wanted.comp_mask, (newer::IBV_REG_MR_MASK_BUF << 1) - 1, "comp_mask");
  if (has(newer::IBV_REG_MR_MASK_ADDR) == has(newer::IBV_REG_MR_MASK_FD | newer::IBV_REG_MR_MASK_FD_OFFSET)) {
    refuse(EINVAL, "comp_mask {:#x} must name either an address or a dma-buf", wanted.comp_mask);
  }
  if (!has(newer::IBV_REG_MR_MASK_ADDR)) {
    if (has(newer::IBV_REG_MR_MASK_BUF))
      refuse(EINVAL, "a buffer is registered by address, not by descriptor");
    if (!has_all(newer::IBV_REG_MR_MASK_FD | newer::IBV_REG_MR_MASK_FD_OFFSET |
                 newer::IBV_REG_MR_MASK_IOVA)) {
      refuse(EINVAL, "a dma-buf needs fd, fd_offset and iova, but comp_mask is {:#x}", wanted.comp_mask);
    }
  }
  if (has(newer::IBV_REG_MR_MASK_BUF)) Buffer::of(wanted.buf).check_covers(&pd, wanted.addr, wanted.length);

  DmaHints* hints = nullptr;
  if (has(newer::IBV_REG_MR_MASK_DMAH)) {
    auto& handle = DmahHandle::of(wanted.dmah);
    pd.owner->check_owns(handle.context, "DMA handle");
    pd.owner->device.require((wanted.access & IBV_ACCESS_ON_DEMAND) == 0,
                             "DMA handles for on-demand regions");
    hints = &handle.hints;
  }
  if (!has(newer::IBV_REG_MR_MASK_ADDR))
    return register_dma_buf(pd, wanted.fd, wanted.fd_offset, wanted.length, wanted.iova, wanted.access,
                            hints);
  const std::uint64_t iova =
      has(newer::IBV_REG_MR_MASK_IOVA) ? wanted.iova : reinterpret_cast<std::uintptr_t>(wanted.addr);
  return register_range(pd, wanted.addr, wanted.length, iova, wanted.access, hints);
}

}  // namespace

ibv_mr* verbs::reg_mr_ex(ibv_pd* pd, ibv_mr_init_attr* attributes) {
  return pointer_result({"ibv_reg_mr_ex", pd}, [&] {
    return register_extended(PdHandle::of(pd), newer::layout_of<newer::MrInitAttr>(attributes));
  });
}

ibv_mr* verbs::reg_buf_mr(ibv_pd* pd, ibv_buf* buffer, void* address, std::size_t length, int access) {
  newer::MrInitAttr wanted{.length = length,
                           .access = access,
                           .comp_mask = newer::IBV_REG_MR_MASK_ADDR | newer::IBV_REG_MR_MASK_BUF,
                           .addr = address,
                           .buf = buffer};
  return reg_mr_ex(pd, newer::native_of(wanted));
}

void* verbs::alloc_buf(ibv_pd* pd, std::size_t size, ibv_buf** handle) {
  return pointer_result({"ibv_alloc_buf", pd}, [&] {
    if (size == 0) refuse(EINVAL, "a buffer's size must not be 0");
    auto buffer = std::make_unique<Buffer>(Buffer{pd, nullptr, size});
    buffer->address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer->address == MAP_FAILED) refuse_errno("map a buffer");
    *handle = reinterpret_cast<ibv_buf*>(buffer.release());
    return Buffer::of(*handle).address;
  });
}

void verbs::free_buf(ibv_buf* handle) {
  if (const std::unique_ptr<Buffer> buffer{reinterpret_cast<Buffer*>(handle)})
    ::munmap(buffer->address, buffer->size);
}

int verbs::export_buf_dmabuf_fd(ibv_buf* /*buffer*/) {
  return minus_one_result(Call("ibv_export_buf_dmabuf_fd"),
                          [] { refuse(ENODATA, "the soft device's buffers are ordinary memory"); });
}

// The hints are checked and then have no effect, as on a host whose PCIe root ignores them.
ibv_dmah* verbs::alloc_dmah(ibv_context* context, ibv_dmah_init_attr* attributes) {
  return pointer_result({"ibv_alloc_dmah", context}, [&] {
    check_hints(newer::layout_of<newer::DmahInitAttr>(attributes));
    const ControlGuard guard;
    auto* handle = new DmahHandle{{context}, ContextHandle::of(context).share(), {}};
    return newer::native_of<newer::Dmah>(*handle);
  });
}

int verbs::dealloc_dmah(ibv_dmah* handle) {
  return errno_result(Call::teardown("ibv_dealloc_dmah", reinterpret_cast<newer::Dmah*>(handle)), [&] {
    const ControlGuard guard;
    DmahHandle::of(handle).hints.refuse_if_used("DMA handle");
    delete &DmahHandle::of(handle);
  });
}

}  // namespace verbsmith::soft
