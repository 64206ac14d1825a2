// Memory regions and windows.
#include "soft/verbs/regions.hpp"

#include <unistd.h>

#include "rules/rules.hpp"
#include "soft/device/user_memory.hpp"
#include "soft/fault/call.hpp"
#include "soft/soft.hpp"
#include "soft/verbs/operations.hpp"

namespace verbsmith::soft {
namespace {

struct Mw : ibv_mw {
  std::shared_ptr<Context> owner;
  std::shared_ptr<Region> region;
};

// Without the node's lock: faulting pages in takes long.
void check_range(const Device& device, std::uintptr_t address, std::size_t length, std::uint64_t iova,
                 unsigned access) {
  check_region_access(device, access);
  const bool on_demand = (access & IBV_ACCESS_ON_DEMAND) != 0;
  if (on_demand && address == 0 && length == SIZE_MAX) {
    device.require((device.profile.attributes.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT) != 0,
                   "implicit on-demand paging");
  } else if (length == 0 || length > device.limits().max_mr_size) {
    refuse(EINVAL, "a region's length must be 1 to max_mr_size, {}, not {}", device.limits().max_mr_size,
           length);
  }
  if (length > SIZE_MAX - address || length - 1 > SIZE_MAX - iova) {
    refuse(EINVAL, "{} bytes at {:#x} reach past the end of the address space", length, address);
  }
  if ((address - iova) % static_cast<unsigned>(::getpagesize()) != 0) {
    refuse(EINVAL, "the iova {:#x} and the address {:#x} lie at different offsets of their pages", iova,
           address);
  }
  if (!on_demand) check_mapped(address, length, (access & IBV_ACCESS_LOCAL_WRITE) != 0);
}

void set_range(Region& region, std::uintptr_t address, std::size_t length, std::uint64_t iova,
               unsigned access) {
  region.memory = address;
  region.length = length;
  region.start = (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : iova;
  region.access = access;
}

void add_key(const Pd& pd, const std::shared_ptr<Region>& region) {
  region->domain = pd.use();
  region->protection = pd.domain->protection;
  KeyTable::get().add(*region);
  pd.owner->handles->add(region);
}

Mr* name_region(const Pd& pd, const std::shared_ptr<Region>& region, void* address) {
  auto* plain_pd = const_cast<ibv_pd*>(static_cast<const ibv_pd*>(&pd));
  return new Mr{{pd.context, plain_pd, address, region->length, region->handle, region->key, region->key},
                pd.owner,
                region};
}

/// What libibverbs refuses by itself, before it asks a device.
void check_reregistration(const Mr& mr, unsigned flags, const void* address, std::size_t length,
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

void reregister(Mr& mr, unsigned flags, ibv_pd* pd, void* address, std::size_t length, unsigned access) {
  if (flags == 0) refuse(EINVAL, "the flags ask for no change");
  Region& region = *mr.region;
  if (region.device_memory) refuse(EOPNOTSUPP, "a region of device memory cannot be registered again");
  const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
  const auto memory = moves ? reinterpret_cast<std::uintptr_t>(address) : region.memory;
  const auto iova = moves || (region.access & IBV_ACCESS_ZERO_BASED) != 0 ? memory : region.start;
  if (!moves) length = region.length;
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) == 0) access = region.access;
  check_range(mr.owner->device, memory, length, iova, access);

  const ControlTurn turn;
  refuse_if_used(region.users, "memory region");
  turn.node.withdraw_loans(0, region.key);
  if ((flags & IBV_REREG_MR_CHANGE_PD) != 0) {
    mr.owner->check_owns(Pd::of(pd).context, "protection domain");
    region.domain = Pd::of(pd).use();
    region.protection = region.domain->protection;
    mr.pd = pd;
  }
  set_range(region, memory, length, iova, access);
  if (moves) mr.addr = address;
  mr.length = length;
}

std::uintptr_t address_to_prefetch(const Pd& pd, const ibv_sge& entry, bool writable) {
  const Turn turn;
  const Region* region = KeyTable::get().find(entry.lkey);
  if (region == nullptr || region->kind != Region::Kind::memory)
    refuse(ENOENT, "no region has lkey {:#x}", entry.lkey);
  if (region->protection != pd.domain->protection)
    refuse(EPERM, "lkey {:#x} is of another domain", entry.lkey);
  if ((region->access & IBV_ACCESS_ON_DEMAND) == 0) refuse(EINVAL, "lkey {:#x} is not on demand", entry.lkey);
  if (writable && (region->access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    refuse(EPERM, "lkey {:#x} lacks IBV_ACCESS_LOCAL_WRITE", entry.lkey);
  }
  if (!region->covers(entry.addr, entry.length)) {
    refuse(EFAULT, "lkey {:#x} does not cover {} bytes at {:#x}", entry.lkey, entry.length, entry.addr);
  }
  return region->memory + (entry.addr - region->start);
}

int advise_mr(ibv_pd* pd, ibv_advise_mr_advice advice, std::uint32_t flags, ibv_sge* entries,
              std::uint32_t count) {
  return errno_result({"ibv_advise_mr", pd}, [&] {
    const Device& device = Pd::of(pd).owner->device;
    device.require(device.profile.attributes.odp_caps.general_caps != 0, "on-demand paging");
    device.require(static_cast<unsigned>(advice) <= IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, "that advice");
    refuse_unknown(flags, IBV_ADVISE_MR_FLAG_FLUSH, "flags", EINVAL);
    const bool writable = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    for (const auto& entry : std::span(entries, count)) {
      const auto address = address_to_prefetch(Pd::of(pd), entry, writable);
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
    const ControlTurn turn;
    Device& device = Pd::of(pd).owner->device;
    device.require(device.has(IBV_DEVICE_MEM_WINDOW), "memory windows");
    if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) {
      refuse(EINVAL, "a memory window's type must be 1 or 2, not {}", static_cast<int>(type));
    }
    device.require(type == IBV_MW_TYPE_1 || device.has(IBV_DEVICE_MEM_WINDOW_TYPE_2B),
                   "memory windows of type 2");
    auto window = std::make_shared<Region>();
    window->kind = type == IBV_MW_TYPE_1 ? Region::Kind::window_type_1 : Region::Kind::window_type_2;
    window->quota = claim(device.mws, device.limits().max_mw, "max_mw");
    add_key(Pd::of(pd), window);
    return new Mw{{pd->context, pd, window->key, window->handle, type}, Pd::of(pd).owner, window};
  });
}

int dealloc_mw(ibv_mw* mw) {
  return errno_result(Call::teardown("ibv_dealloc_mw", mw), [&] {
    const ControlTurn turn;
    auto* window = static_cast<Mw*>(mw);
    window->owner->handles->destroy(*window->region, "memory window");
    delete window;
  });
}

}  // namespace

void check_region_access(const Device& device, unsigned access) {
  refuse_if(rules::mr_access_fault(access));
  device.require((access & IBV_ACCESS_ON_DEMAND) == 0 || device.profile.attributes.odp_caps.general_caps != 0,
                 "on-demand paging");
}

ibv_mr* register_region(const Pd& pd, const std::shared_ptr<Region>& region, void* address) {
  Device& device = pd.owner->device;
  region->quota = claim(device.mrs, device.limits().max_mr, "max_mr");
  add_key(pd, region);
  return name_region(pd, region, address);
}

ibv_mr* register_range(const Pd& pd, void* address, std::size_t length, std::uint64_t iova, unsigned access,
                       const std::shared_ptr<DmaHints>& hints) {
  const auto memory = reinterpret_cast<std::uintptr_t>(address);
  check_range(pd.owner->device, memory, length, iova, access);
  const ControlTurn turn;
  const auto region = std::make_shared<Region>();
  set_range(*region, memory, length, iova, access);
  region->dma_hints = Use(hints);
  return register_region(pd, region, address);
}

void offer_regions(verbs_context& table) {
  table.advise_mr = advise_mr;
  table.context.ops.alloc_mw = alloc_mw;
  table.context.ops.dealloc_mw = dealloc_mw;
}

ibv_mr* verbs::reg_mr_iova2(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                            unsigned access) {
  return pointer_result({"ibv_reg_mr", pd},
                        [&] { return register_range(Pd::of(pd), address, length, iova, access); });
}

ibv_mr* verbs::reg_mr_iova(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova, int access) {
  return reg_mr_iova2(pd, address, length, iova, access);
}

ibv_mr* verbs::reg_mr(ibv_pd* pd, void* address, std::size_t length, int access) {
  return reg_mr_iova2(pd, address, length, reinterpret_cast<std::uintptr_t>(address), access);
}

ibv_mr* verbs::reg_dmabuf_mr(ibv_pd* pd, std::uint64_t, std::size_t, std::uint64_t, int, int) {
  errno_result({"ibv_reg_mr", pd}, [&] { Pd::of(pd).owner->device.require(false, "dma-buf registration"); });
  return nullptr;
}

int verbs::rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* address, std::size_t length, int access) {
  Mr& named = *static_cast<Mr*>(mr);
  if (errno_result("ibv_rereg_mr", [&] { check_reregistration(named, flags, address, length, access); }) != 0)
    return IBV_REREG_MR_ERR_INPUT;
  const int error =
      errno_result({"ibv_rereg_mr", mr}, [&] { reregister(named, flags, pd, address, length, access); });
  return error == 0 ? 0 : IBV_REREG_MR_ERR_CMD;
}

int verbs::dereg_mr(ibv_mr* mr) {
  return errno_result(Call::teardown("ibv_dereg_mr", mr), [&] {
    const ControlTurn turn;
    auto* named = static_cast<Mr*>(mr);
    named->owner->handles->destroy(*named->region, "memory region");
    delete named;
  });
}

ibv_mr* verbs::import_mr(ibv_pd* pd, std::uint32_t handle) {
  return pointer_result({"ibv_import_mr", pd}, [&]() -> ibv_mr* {
    const ControlTurn turn;
    const auto region = Pd::of(pd).owner->handles->find<Region>(handle, "memory region");
    if (region->kind != Region::Kind::memory) refuse(EINVAL, "the handle {} is of a memory window", handle);
    Mr* imported = name_region(Pd::of(pd), region, nullptr);
    imported->is_import = true;
    return imported;
  });
}

void verbs::unimport_mr(ibv_mr* mr) {
  errno_result(Call::teardown("ibv_unimport_mr", mr), [&] {
    const ControlTurn turn;
    delete static_cast<Mr*>(mr);
  });
}

}  // namespace verbsmith::soft
