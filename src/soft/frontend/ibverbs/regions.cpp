// Memory regions and windows.
#include "soft/frontend/ibverbs/regions.hpp"

#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/os/user_memory.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

struct MwHandle : ibv_mw {
  Owner owner;
  std::shared_ptr<Region> region;
};

/// What libibverbs refuses by itself, before it asks a device.
void check_reregistration(const MrHandle& mr, unsigned flags, const void* address, std::size_t length,
                          unsigned access) {
  if (mr.is_import) refuse(EINVAL, "an imported region cannot be registered again");
  refuse_unknown(flags, IBV_REREG_MR_FLAGS_SUPPORTED, "flags", EINVAL);
  if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0 && (address == nullptr || length == 0)) {
    refuse(EINVAL, "IBV_REREG_MR_CHANGE_TRANSLATION needs an address and a length");
  }
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) == 0 && access != 0) {
    refuse(EINVAL, "access is {:#x}, but the flags lack IBV_REREG_MR_CHANGE_ACCESS", access);
  }
}

void reregister(MrHandle& mr, unsigned flags, ibv_pd* pd, void* address, std::size_t length,
                unsigned access) {
  if (flags == 0) refuse(EINVAL, "the flags ask for no change");
  Region& region = *mr.region;
  if (region.is_on_device()) refuse(EOPNOTSUPP, "a region of device memory cannot be registered again");
  if (region.is_in_dma_buf()) refuse(EOPNOTSUPP, "a region of a dma-buf cannot be registered again");
  const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
  const auto memory = moves ? reinterpret_cast<std::uintptr_t>(address) : region.memory_at(region.start());
  const auto iova = moves || region.allows(IBV_ACCESS_ZERO_BASED) ? memory : region.start();
  if (!moves) length = region.length();
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) == 0) access = region.access();
  const Region::Range range(mr.owner->device, memory, length, iova, access);

  const ControlGuard guard;
  const bool changes_pd = (flags & IBV_REREG_MR_CHANGE_PD) != 0;
  if (changes_pd) mr.owner->check_owns(PdHandle::of(pd).context, Domain::kind);
  region.reregister(range, changes_pd ? PdHandle::of(pd).domain->use(mr.owner->target) : DomainUse(), !moves);
  if (changes_pd) mr.pd = pd;
  if (moves) mr.addr = address;
  mr.length = length;
}

std::uintptr_t address_to_prefetch(const PdHandle& pd, const ibv_sge& entry, bool writable) {
  const CallGuard guard;
  return MemoryAccess(guard.engine().keys(), pd.domain->protection()).address_to_prefetch(entry, writable);
}

int advise_mr(ibv_pd* pd, ibv_advise_mr_advice advice, std::uint32_t flags, ibv_sge* entries,
              std::uint32_t count) {
  return errno_result({"ibv_advise_mr", pd}, [&] {
    const Device& device = PdHandle::of(pd).owner->device;
    device.require(device.features().odp_caps.general_caps != 0, "on-demand paging");
    device.require(static_cast<unsigned>(advice) <= IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, "that advice");
    refuse_unknown(flags, IBV_ADVISE_MR_FLAG_FLUSH, "flags", EINVAL);
    const bool writable = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    for (const auto& entry : std::span(entries, count)) {
      const auto address = address_to_prefetch(PdHandle::of(pd), entry, writable);
      // The device sees every page that is present, so without faults there is nothing to do.
      if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT || entry.length == 0) continue;
      if (flags == 0) {
        prefetch(address, entry.length, writable);
      } else {
        check_mapped(address, entry.length, writable);
      }
    }
  });
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  return pointer_result({"ibv_alloc_mw", pd}, [&]() -> ibv_mw* {
    const ControlGuard guard;
    const PdHandle& parent = PdHandle::of(pd);
    const auto window = Region::allocate_window(parent.owner->target, *parent.domain, type);
    return new MwHandle{{pd->context, pd, window->key(), window->handle(), type}, parent.owner, window};
  });
}

int dealloc_mw(ibv_mw* mw) {
  return errno_result(Call::teardown("ibv_dealloc_mw", mw), [&] {
    const ControlGuard guard;
    auto* window = static_cast<MwHandle*>(mw);
    window->owner->target.destroy(*window->region, "memory window");
    delete window;
  });
}

}  // namespace

ibv_mr* register_range(PdHandle& pd, void* address, std::size_t length, std::uint64_t iova, unsigned access,
                       DmaHints* hints) {
  const Region::Range range(pd.owner->device, reinterpret_cast<std::uintptr_t>(address), length, iova,
                            access);
  const ControlGuard guard;
  return make_mr_handle(pd, Region::register_memory(pd.owner->target, *pd.domain, range, hints), address);
}

ibv_mr* register_dma_buf(PdHandle& pd, int descriptor, std::uint64_t offset, std::size_t length,
                         std::uint64_t iova, unsigned access, DmaHints* hints) {
  const Region::Range range(pd.owner->device, descriptor, offset, length, iova, access);
  const ControlGuard guard;
  // libibverbs gives the offset for the address.
  return make_mr_handle(pd, Region::register_memory(pd.owner->target, *pd.domain, range, hints),
                        reinterpret_cast<void*>(offset));
}

void offer_regions(verbs_context& table) {
  table.advise_mr = advise_mr;
  table.context.ops.alloc_mw = alloc_mw;
  table.context.ops.dealloc_mw = dealloc_mw;
}

ibv_mr* verbs::reg_mr_iova2(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                            unsigned access) {
  return pointer_result({"ibv_reg_mr", pd},
                        [&] { return register_range(PdHandle::of(pd), address, length, iova, access); });
}

ibv_mr* verbs::reg_mr_iova(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova, int access) {
  return reg_mr_iova2(pd, address, length, iova, access);
}

ibv_mr* verbs::reg_mr(ibv_pd* pd, void* address, std::size_t length, int access) {
  return reg_mr_iova2(pd, address, length, reinterpret_cast<std::uintptr_t>(address), access);
}

ibv_mr* verbs::reg_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, std::size_t length, std::uint64_t iova,
                             int descriptor, int access) {
  return pointer_result({"ibv_reg_dmabuf_mr", pd}, [&] {
    return register_dma_buf(PdHandle::of(pd), descriptor, offset, length, iova, access);
  });
}

int verbs::rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* address, std::size_t length, int access) {
  MrHandle& named = *static_cast<MrHandle*>(mr);
  if (errno_result("ibv_rereg_mr", [&] { check_reregistration(named, flags, address, length, access); }) != 0)
    return IBV_REREG_MR_ERR_INPUT;
  const int error =
      errno_result({"ibv_rereg_mr", mr}, [&] { reregister(named, flags, pd, address, length, access); });
  return error == 0 ? 0 : IBV_REREG_MR_ERR_CMD;
}

int verbs::dereg_mr(ibv_mr* mr) {
  return errno_result(Call::teardown("ibv_dereg_mr", mr), [&] {
    const ControlGuard guard;
    auto* named = static_cast<MrHandle*>(mr);
    named->owner->target.destroy(*named->region, "memory region");
    delete named;
  });
}

ibv_mr* verbs::import_mr(ibv_pd* pd, std::uint32_t handle) {
  return pointer_result({"ibv_import_mr", pd}, [&]() -> ibv_mr* {
    const ControlGuard guard;
    const auto region = PdHandle::of(pd).owner->target.find<Region>(handle, "memory region");
    if (region->kind() != Region::Kind::memory) refuse(EINVAL, "the handle {} is of a memory window", handle);
    MrHandle* imported = make_mr_handle(PdHandle::of(pd), region, nullptr);
    imported->is_import = true;
    return imported;
  });
}

void verbs::unimport_mr(ibv_mr* mr) {
  errno_result(Call::teardown("ibv_unimport_mr", mr), [&] {
    const ControlGuard guard;
    delete static_cast<MrHandle*>(mr);
  });
}

}  // namespace verbsmith::soft
