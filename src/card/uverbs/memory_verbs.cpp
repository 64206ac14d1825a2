// Protection domains, regions, windows and device memory.
#include "card/uverbs/verbs.hpp"
#include "soft/os/user_memory.hpp"

namespace verbsmith::card {
namespace {

Region& region_of(Session& session, std::uint32_t handle, bool is_window) {
  const char* kind = is_window ? "memory window" : "memory region";
  Region& region = *session.context().find<Region>(handle, kind);
  if (is_window ? !region.is_window() : region.kind() != Region::Kind::memory)
    refuse(EINVAL, "the handle {} is no {}'s", handle, kind);
  return region;
}

/// Checking the pages takes long, and other threads have work meanwhile.
template <typename... Arguments>
Region::Range checked_range(const Device& device, Arguments... arguments) {
  std::optional<Region::Range> range;
  std::exception_ptr failure;
  Runtime::get().unlocked([&] {
    try {
      range.emplace(device, arguments...);
    } catch (...) {
      failure = std::current_exception();
    }
  });
  if (!range) std::rethrow_exception(failure);
  return *range;
}

void alloc_pd(Session& session, Command& command) {
  const auto domain = Domain::allocate(session.context());
  session.describe_domain(command, *domain);
  command.respond(domain->handle());
}

void dealloc_pd(Session& session, Command& command) {
  session.context().destroy(session.domain(command.request<ib_uverbs_dealloc_pd>().pd_handle), Domain::kind);
}

void reg_mr(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_reg_mr>();
  const Region::Range range =
      checked_range(session.device(), wanted.start, wanted.length, wanted.hca_va, wanted.access_flags);
  const auto region = Region::register_memory(session.context(), session.domain(wanted.pd_handle), range);
  command.respond(ib_uverbs_reg_mr_resp{region->handle(), region->key(), region->key()});
}

void reg_dmabuf_mr(Session& session, Command& command) {
  const Region::Range range = checked_range(
      session.device(), static_cast<int>(command.value<std::uint32_t>(UVERBS_ATTR_REG_DMABUF_MR_FD)),
      command.value<std::uint64_t>(UVERBS_ATTR_REG_DMABUF_MR_OFFSET),
      command.value<std::uint64_t>(UVERBS_ATTR_REG_DMABUF_MR_LENGTH),
      command.value<std::uint64_t>(UVERBS_ATTR_REG_DMABUF_MR_IOVA),
      command.value<std::uint32_t>(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS));
  const auto region = Region::register_memory(
      session.context(), session.domain(command.handle(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE)), range);
  command.put_handle(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, region->handle());
  command.put(UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, region->key());
  command.put(UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, region->key());
}

void rereg_mr(Session& session, Command& command) {
  auto wanted = command.request<ib_uverbs_rereg_mr>();
  refuse_unknown(wanted.flags, IBV_REREG_MR_FLAGS_SUPPORTED, "flags", EINVAL);
  if (wanted.flags == 0) refuse(EINVAL, "the flags name no change");
  const Region& before = region_of(session, wanted.mr_handle, false);
  if (before.is_on_device()) refuse(EINVAL, "a region of device memory cannot be registered anew");
  if (before.is_in_dma_buf()) refuse(EOPNOTSUPP, "a region of a dma-buf cannot be registered anew");
  if ((wanted.flags & IBV_REREG_MR_CHANGE_TRANSLATION) == 0) {
    wanted.start = before.memory_at(before.start());
    wanted.length = before.length();
    wanted.hca_va = before.allows(IBV_ACCESS_ZERO_BASED) ? wanted.start : before.start();
  }
  const unsigned access =
      (wanted.flags & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? wanted.access_flags : before.access();
  const Region::Range range =
      checked_range(session.device(), wanted.start, wanted.length, wanted.hca_va, access);
  Region& region = region_of(session, wanted.mr_handle, false);
  const bool moves = (wanted.flags & IBV_REREG_MR_CHANGE_PD) != 0;
  region.reregister(range, moves ? session.domain(wanted.pd_handle).use(session.context()) : DomainUse(),
                    (wanted.flags & IBV_REREG_MR_CHANGE_TRANSLATION) == 0);
  command.respond(ib_uverbs_rereg_mr_resp{region.key(), region.key()});
}

void dereg_mr(Session& session, Command& command) {
  session.context().destroy(region_of(session, command.request<ib_uverbs_dereg_mr>().mr_handle, false),
                            "memory region");
}

void alloc_mw(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_alloc_mw>();
  const auto window =
      Region::allocate_window(session.context(), session.domain(wanted.pd_handle),
                              static_cast<ibv_mw_type>(std::min<unsigned>(wanted.mw_type, 3)));
  command.respond(ib_uverbs_alloc_mw_resp{window->handle(), window->key()});
}

void dealloc_mw(Session& session, Command& command) {
  session.context().destroy(region_of(session, command.request<ib_uverbs_dealloc_mw>().mw_handle, true),
                            "memory window");
}

void advise_mr(Session& session, Command& command) {
  const Device& device = session.device();
  const auto advice = command.value<std::uint32_t>(UVERBS_ATTR_ADVISE_MR_ADVICE);
  const auto flags = command.value<std::uint32_t>(UVERBS_ATTR_ADVISE_MR_FLAGS);
  device.require(device.features().odp_caps.general_caps != 0, "on-demand paging");
  device.require(advice <= IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, "that advice");
  refuse_unknown(flags, IBV_ADVISE_MR_FLAG_FLUSH, "flags", EINVAL);
  const MemoryAccess memory(session.engine().keys(),
                            session.domain(command.handle(UVERBS_ATTR_ADVISE_MR_PD_HANDLE)).protection());
  const std::vector<std::byte> list = command.bytes(UVERBS_ATTR_ADVISE_MR_SGE_LIST);
  const bool writable = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  for (const ibv_sge& entry :
       std::span(reinterpret_cast<const ibv_sge*>(list.data()), list.size() / sizeof(ibv_sge))) {
    const std::uintptr_t address = memory.address_to_prefetch(entry, writable);
    if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT || entry.length == 0) continue;
    flags == 0 ? static_cast<void>(prefetch(address, entry.length, writable))
               : check_mapped(address, entry.length, writable);
  }
}

void alloc_dm(Session& session, Command& command) {
  const auto size = command.value<std::uint64_t>(UVERBS_ATTR_ALLOC_DM_LENGTH);
  const auto memory = DeviceMemory::allocate(session.context(), size,
                                             command.value<std::uint32_t>(UVERBS_ATTR_ALLOC_DM_ALIGNMENT),
                                             session.place_device_memory(size, command));
  command.put_handle(UVERBS_ATTR_ALLOC_DM_HANDLE, memory->handle());
}

DeviceMemory& device_memory_of(Session& session, std::uint32_t handle) {
  return *session.context().find<DeviceMemory>(handle, DeviceMemory::kind);
}

void free_dm(Session& session, Command& command) {
  session.context().destroy(device_memory_of(session, command.handle(UVERBS_ATTR_FREE_DM_HANDLE)),
                            DeviceMemory::kind);
}

void reg_dm_mr(Session& session, Command& command) {
  const auto region = Region::register_device_memory(
      session.context(), session.domain(command.handle(UVERBS_ATTR_REG_DM_MR_PD_HANDLE)),
      device_memory_of(session, command.handle(UVERBS_ATTR_REG_DM_MR_DM_HANDLE)),
      command.value<std::uint64_t>(UVERBS_ATTR_REG_DM_MR_OFFSET),
      command.value<std::uint64_t>(UVERBS_ATTR_REG_DM_MR_LENGTH),
      command.value<std::uint32_t>(UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS));
  command.put_handle(UVERBS_ATTR_REG_DM_MR_HANDLE, region->handle());
  command.put(UVERBS_ATTR_REG_DM_MR_RESP_LKEY, region->key());
  command.put(UVERBS_ATTR_REG_DM_MR_RESP_RKEY, region->key());
}

}  // namespace

std::span<const Verb> memory_verbs() {
  static constexpr Verb verbs[] = {
      {IB_USER_VERBS_CMD_ALLOC_PD, "ibv_alloc_pd", alloc_pd},
      {IB_USER_VERBS_CMD_DEALLOC_PD, "ibv_dealloc_pd", dealloc_pd, true},
      {IB_USER_VERBS_CMD_REG_MR, "ibv_reg_mr", reg_mr},
      {IB_USER_VERBS_CMD_REREG_MR, "ibv_rereg_mr", rereg_mr},
      {IB_USER_VERBS_CMD_DEREG_MR, "ibv_dereg_mr", dereg_mr, true},
      {IB_USER_VERBS_CMD_ALLOC_MW, "ibv_alloc_mw", alloc_mw},
      {IB_USER_VERBS_CMD_DEALLOC_MW, "ibv_dealloc_mw", dealloc_mw, true},
      {Verb::method(UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR), "ibv_advise_mr", advise_mr},
      {Verb::method(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC), "ibv_alloc_dm", alloc_dm},
      {Verb::method(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE), "ibv_free_dm", free_dm, true},
      {Verb::method(UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG), "ibv_reg_dm_mr", reg_dm_mr},
      {Verb::method(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR), "ibv_reg_dmabuf_mr", reg_dmabuf_mr},
  };
  return verbs;
}

}  // namespace verbsmith::card
