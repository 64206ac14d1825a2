// Device memory.
#include <algorithm>

#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

struct DmHandle : ibv_dm {
  static DmHandle& of(ibv_dm* dm) noexcept { return *static_cast<DmHandle*>(dm); }

  Owner owner;
  std::shared_ptr<DeviceMemory> memory;
};

int copy_to(ibv_dm* dm, std::uint64_t offset, const void* from, std::size_t length) {
  return errno_result(Call::local("ibv_memcpy_to_dm", dm), [&] {
    std::copy_n(static_cast<const std::byte*>(from), length,
                DmHandle::of(dm).memory->words(offset, length).data());
  });
}

int copy_from(void* to, ibv_dm* dm, std::uint64_t offset, std::size_t length) {
  return errno_result(Call::local("ibv_memcpy_from_dm", dm), [&] {
    std::copy_n(DmHandle::of(dm).memory->words(offset, length).data(), length, static_cast<std::byte*>(to));
  });
}

ibv_dm* make_dm_handle(ibv_context* context, const std::shared_ptr<DeviceMemory>& memory) {
  return new DmHandle{{context, copy_to, copy_from, IBV_DM_MASK_HANDLE, memory->handle()},
                      ContextHandle::of(context).share(),
                      memory};
}

ibv_dm* alloc_dm(ibv_context* context, ibv_alloc_dm_attr* attributes) {
  return pointer_result({"ibv_alloc_dm", context}, [&] {
    refuse_unknown(attributes->comp_mask, 0, "comp_mask");
    const ControlGuard guard;
    const Owner owner = ContextHandle::of(context).share();
    return make_dm_handle(
        context, DeviceMemory::allocate(owner->target, attributes->length, attributes->log_align_req));
  });
}

int free_dm(ibv_dm* dm) {
  return errno_result(Call::teardown("ibv_free_dm", dm), [&] {
    const ControlGuard guard;
    DmHandle::of(dm).owner->target.destroy(*DmHandle::of(dm).memory, DeviceMemory::kind);
    delete &DmHandle::of(dm);
  });
}

ibv_mr* reg_dm_mr(ibv_pd* pd, ibv_dm* dm, std::uint64_t offset, std::size_t length, unsigned access) {
  return pointer_result({"ibv_reg_dm_mr", pd}, [&] {
    PdHandle& parent = PdHandle::of(pd);
    const ControlGuard guard;
    parent.owner->check_owns(dm->context, DeviceMemory::kind);
    const auto region = Region::register_device_memory(parent.owner->target, *parent.domain,
                                                       *DmHandle::of(dm).memory, offset, length, access);
    return make_mr_handle(parent, region, nullptr);
  });
}

}  // namespace

void offer_device_memory(verbs_context& table) {
  table.alloc_dm = alloc_dm;
  table.free_dm = free_dm;
  table.reg_dm_mr = reg_dm_mr;
}

ibv_dm* verbs::import_dm(ibv_context* context, std::uint32_t handle) {
  return pointer_result({"ibv_import_dm", context}, [&] {
    const ControlGuard guard;
    return make_dm_handle(context,
                          ContextHandle::of(context).target.find<DeviceMemory>(handle, DeviceMemory::kind));
  });
}

// Only a driver in the kernel can make a dma-buf.
int verbs::dm_export_dmabuf_fd(ibv_dm* dm) {
  return minus_one_result({"ibv_dm_export_dmabuf_fd", dm}, [] {
    refuse(EOPNOTSUPP, "the soft device cannot export its memory as a dma-buf");
  });
}

void verbs::unimport_dm(ibv_dm* dm) {
  errno_result(Call::teardown("ibv_unimport_dm", dm), [&] {
    const ControlGuard guard;
    delete &DmHandle::of(dm);
  });
}

}  // namespace verbsmith::soft
