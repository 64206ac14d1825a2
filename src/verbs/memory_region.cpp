#include "verbsmith/memory_region.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "verbs/creators.hpp"
#include "verbs/explain.hpp"
#include "verbs/region_access.hpp"
#include "verbs/region_addresses.hpp"
#include "verbs/resource.hpp"
#include "verbsmith/device_memory.hpp"
#include "verbsmith/fork.hpp"
#include "verbsmith/protection_domain.hpp"
#include "verbsmith/provider_buffer.hpp"

namespace verbsmith {

using namespace detail;

namespace {

struct RegionState final : Resource {
  RegionState(ibv_mr* region, Destroy destroy, Parents parents) noexcept
      : Resource(region, destroy, std::move(parents)) {
    cover(region->addr, region->length);
  }

  void cover(void* address, std::size_t size) noexcept {
    view = {.iova = reinterpret_cast<std::uintptr_t>(address), .size = size};
    if (address != nullptr) view.bytes = {static_cast<std::byte*>(address), size};
    record();
  }
  /// Follows each change of `view` or of the keys.
  void record() noexcept {
    const ibv_mr& region = *static_cast<ibv_mr*>(native());
    view.whole = Slice({view.iova, static_cast<std::uint32_t>(view.size), region.lkey});
    addresses.update(region, view);
  }

  RegionView view;
  Parents memory;  // apart from the parents, since re-registration replaces it
  AddressRecord addresses;
  bool is_read_only = false;  ///< as far as is known
};

RegionState& state_of(const MemoryRegion& region) { return Internals::state<RegionState>(region); }

ibv_mr* check_registered(ibv_mr* region, const ibv_pd* pd, const char* action, Access access) {
  if (region != nullptr) return region;
  throw Failure(see_errno).explained(pd->context, action,
                                     [&] { return rules::mr_access_problem(to_native(access)); });
}

/// Takes the result of registering `size` bytes at `address`, and explains a null one.
MemoryRegion adopt_mapped(const ProtectionDomain& pd, ibv_mr* native, void* address, std::size_t size,
                          std::uint64_t iova, Access access, Parents parents) {
  if (native == nullptr) {
    const Failure failure(see_errno);
    throw failure.explained(pd.native()->context, format("register {} bytes", size), [&] {
      return registration_problem(pd.context(), failure, address, size, access);
    });
  }
  MemoryRegion region = MemoryRegion::adopt(native, with(std::move(parents), pd));
  RegionState& state = state_of(region);
  state.cover(address, size);
  state.view.iova = iova;
  state.is_read_only = !has(access, Access::local_write);
  state.record();
  return region;
}

Problem buffer_problem(const ProtectionDomain& pd, const ProviderBuffer& buffer, const void* address,
                       std::size_t size) {
  if (buffer.pd() != pd) return "the buffer was allocated in another protection domain";
  const std::size_t capacity = buffer.bytes().size();
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(buffer.bytes().data());
  if (offset <= capacity && size <= capacity - offset) return std::nullopt;
  return format("they start at offset {}, and the buffer has {} bytes", static_cast<std::ptrdiff_t>(offset),
                capacity);
}

/// Explains a failed registration in the buffer of `attributes`, if that is among `parents` and to blame.
void blame_buffer(const ProtectionDomain& pd, const newer::MrInitAttr& attributes, const Parents& parents) {
  const int code = errno;
  const ProviderBuffer buffer(Resource(nullptr, nullptr, parents).ancestor(attributes.buf));
  const Problem problem =
      buffer ? buffer_problem(pd, buffer, attributes.addr, attributes.length) : std::nullopt;
  errno = code;
  if (!problem) return;
  const Failure failure(see_errno);
  throw failure.explained(pd.native()->context, format("register {} bytes of a buffer", attributes.length),
                          [&] { return Problem(problem); });
}

int unimport_region(void* region) {
  verbs().unimport_mr(static_cast<ibv_mr*>(region));
  return 0;
}

}  // namespace

template <>
std::shared_ptr<Resource> detail::wrap(ibv_mr* native, Ownership ownership, Parents parents) {
  return wrap_as<RegionState>(native, ownership, std::move(parents));
}

MemoryRegion detail::adopt_unmapped(ibv_mr* native, std::uint64_t iova, std::uint64_t size, Access access,
                                    Parents parents) {
  MemoryRegion region = MemoryRegion::adopt(native, std::move(parents));
  state_of(region).view = {.iova = iova, .size = size};
  state_of(region).is_read_only = !has(access, Access::local_write);
  state_of(region).record();
  return region;
}

bool detail::is_read_only(const MemoryRegion& region) noexcept { return state_of(region).is_read_only; }

std::shared_ptr<void> detail::map_pages(std::size_t size, bool huge, bool pinned) {
  constexpr int huge_page_shift = 21;
  constexpr std::size_t huge_page = std::size_t{1} << huge_page_shift;
  std::size_t length = std::max<std::size_t>(size, 1);
  int flags = MAP_PRIVATE | MAP_ANONYMOUS;
  if (huge) {
    length = ((length - 1) | (huge_page - 1)) + 1;
    flags |= MAP_HUGETLB | huge_page_shift << MAP_HUGE_SHIFT;
  }
  void* pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (pages == MAP_FAILED) {
    const int code = errno;
    throw Error(code, format("cannot allocate {} bytes{}", size,
                             huge ? " in 2 MiB pages: reserve some in /proc/sys/vm/nr_hugepages" : ""));
  }
  // Huge pages spare a NIC translations, and the soft device the pinning of each page. It is only advice.
  if (!huge && pinned && length >= huge_page) madvise(pages, length, MADV_HUGEPAGE);
  struct Mapping {
    std::shared_ptr<void> pages;
    std::shared_ptr<void> hidden;  // goes first
  };
  const auto mapping = std::make_shared<Mapping>();
  mapping->pages = {pages, [length](void* mapped) { munmap(mapped, length); }};
  if (pinned) mapping->hidden = keep_from_children({static_cast<std::byte*>(pages), length});
  return {mapping, pages};
}

void detail::throw_bad_slice(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
  if (offset > size) {
    throw Error(ERANGE,
                format("a slice at offset {} is out of range: there are only {} bytes", offset, size));
  }
  if (length > size - offset) {
    throw Error(ERANGE, format("a slice of {} bytes at offset {} is out of range: there are only {} bytes",
                               length, offset, size));
  }
  throw Error(ERANGE, format("a slice of {} bytes is too long: each must be shorter than 4 GiB", length));
}

std::size_t detail::offset_within(std::span<const std::byte> whole, std::span<const std::byte> part) {
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(part.data()) - reinterpret_cast<std::uintptr_t>(whole.data());
  if (offset <= whole.size() && part.size() <= whole.size() - offset) return offset;
  if (part.empty()) return 0;
  throw Error(
      ERANGE,
      format("the {} bytes at {} do not lie in the region, whose memory is the {} bytes at {}", part.size(),
             static_cast<const void*>(part.data()), whole.size(), static_cast<const void*>(whole.data())));
}

MemoryRegion ProtectionDomain::allocate(std::size_t size, Access access, RegisterOptions options) const {
  const std::shared_ptr<void> pages =
      map_pages(size, has(access, Access::huge_pages), !has(access, Access::on_demand));
  options.keep_alive.emplace_back(pages);
  return register_memory(pages.get(), size, access, std::move(options));
}

MemoryRegion ProtectionDomain::register_memory(const void* address, std::size_t size, Access access,
                                               RegisterOptions options) const {
  ibv_pd* pd = live(*this);
  void* memory = const_cast<void*>(address);
  const std::uint64_t iova =
      options.iova.value_or(has(access, Access::zero_based) ? 0 : reinterpret_cast<std::uintptr_t>(address));
  MemoryRegion region;
  if (options.dma_handle) {
    constexpr auto given =
        newer::IBV_REG_MR_MASK_ADDR | newer::IBV_REG_MR_MASK_IOVA | newer::IBV_REG_MR_MASK_DMAH;
    region = register_memory({.length = size,
                              .access = static_cast<int>(access),
                              .comp_mask = given,
                              .iova = iova,
                              .addr = memory,
                              .dmah = options.dma_handle.native()},
                             {options.dma_handle});
  } else {
    ibv_mr* registered = verbs().reg_mr_iova2(pd, memory, size, iova, to_native(access));
    region = adopt_mapped(*this, registered, memory, size, iova, access, {});
  }
  state_of(region).memory = std::move(options.keep_alive);
  return region;
}

MemoryRegion ProtectionDomain::register_memory(newer::MrInitAttr attributes, Parents parents) const {
  ibv_pd* pd = live(*this);
  const auto given = [&](std::uint64_t field) { return (attributes.comp_mask & field) != 0; };
  if (given(newer::IBV_REG_MR_MASK_DMAH)) {
    if (attributes.dmah == nullptr) throw_empty(Kind<ibv_dmah>::name);
    require_own(pd->context, &newer::layout_of<newer::Dmah>(attributes.dmah), "DMA handle");
  }
  if (given(newer::IBV_REG_MR_MASK_BUF) && attributes.buf == nullptr) throw_empty(Kind<ibv_buf>::name);

  const auto access = static_cast<Access>(attributes.access);
  ibv_mr* registered = verbs().reg_mr_ex(pd, newer::native_of(attributes));
  if (!given(newer::IBV_REG_MR_MASK_ADDR)) {
    check_registered(registered, pd, "register a dma-buf", access);
    return adopt_unmapped(registered, attributes.iova, attributes.length, access,
                          with(std::move(parents), *this));
  }
  if (registered == nullptr && given(newer::IBV_REG_MR_MASK_BUF)) blame_buffer(*this, attributes, parents);
  std::uint64_t iova = given(newer::IBV_REG_MR_MASK_IOVA) ? attributes.iova
                                                          : reinterpret_cast<std::uintptr_t>(attributes.addr);
  if (has(access, Access::zero_based) && !given(newer::IBV_REG_MR_MASK_IOVA)) iova = 0;
  return adopt_mapped(*this, registered, attributes.addr, attributes.length, iova, access,
                      std::move(parents));
}

MemoryRegion ProtectionDomain::register_buffer(const ProviderBuffer& buffer, std::size_t offset,
                                               std::size_t size, Access access) const {
  const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(buffer.bytes().data()) + offset;
  void* address = reinterpret_cast<void*>(start);
  ibv_mr* registered =
      verbs().reg_buf_mr(live(*this), buffer.native(), address, size, static_cast<int>(access));
  if (registered == nullptr) {
    const Failure failure(see_errno);
    throw failure.explained(native()->context, format("register {} bytes of a buffer", size),
                            [&]() -> Problem {
                              if (Problem problem = buffer_problem(*this, buffer, address, size))
                                return problem;
                              return registration_problem(context(), failure, address, size, access);
                            });
  }
  return adopt_mapped(*this, registered, address, size, has(access, Access::zero_based) ? 0 : start, access,
                      {buffer});
}

MemoryRegion ProtectionDomain::register_memory(std::span<std::byte> memory, Access access,
                                               RegisterOptions options) const {
  return register_memory(memory.data(), memory.size(), access, std::move(options));
}

MemoryRegion ProtectionDomain::register_address_space(Access access) const {
  return register_memory(nullptr, SIZE_MAX, access | Access::on_demand);
}

MemoryRegion ProtectionDomain::register_dmabuf(int descriptor, std::uint64_t offset, std::size_t size,
                                               Access access, std::uint64_t iova) const {
  ibv_mr* region =
      verbs().reg_dmabuf_mr(live(*this), offset, size, iova, descriptor, static_cast<int>(access));
  return adopt_unmapped(check_registered(region, native(), "register a dma-buf", access), iova, size, access,
                        {*this});
}

MemoryRegion ProtectionDomain::register_device_memory(const DeviceMemory& memory, std::uint64_t offset,
                                                      std::size_t size, Access access) const {
  require_own(live(*this)->context, live(memory), "device memory");
  ibv_mr* region = ibv_reg_dm_mr(native(), memory.native(), offset, size, to_native(access));
  check_registered(region, native(), "register device memory", access);
  return adopt_unmapped(region, 0, size, access, {*this, memory});
}

MemoryRegion ProtectionDomain::create_null_region() const {
  ibv_pd* pd = live(*this);
  return adopt_unmapped(check(ibv_alloc_null_mr(pd), pd->context, "create a null region"), 0, SIZE_MAX,
                        Access::local_write, {*this});
}

MemoryRegion ProtectionDomain::import_region(std::uint32_t handle) const {
  ibv_pd* pd = live(*this);
  ibv_mr* imported = check(verbs().import_mr(pd, handle), pd->context, "import a memory region");
  MemoryRegion region(wrap_as<RegionState>(imported, Ownership::owned, {*this}, unimport_region));
  state_of(region).view.bytes = {};
  state_of(region).record();
  return region;
}

void ProtectionDomain::advise(Advice advice, Slices slices, std::uint32_t flags) const {
  ibv_pd* pd = live(*this);
  check(ibv_advise_mr(pd, static_cast<ibv_advise_mr_advice>(advice), flags, slices.native(), slices.count()),
        pd->context, "prefetch on-demand memory");
}

MemoryRegion::MemoryRegion(std::shared_ptr<Resource> resource) noexcept : Handle(std::move(resource)) {
  if (*this) view_ = &state_of(*this).view;
}

ProtectionDomain MemoryRegion::pd() const { return parent_of<ProtectionDomain>(*this, live(*this)->pd); }

void MemoryRegion::reregister(Access access) const {
  reregister(IBV_REREG_MR_CHANGE_ACCESS, {}, nullptr, 0, access);
}

void MemoryRegion::reregister(const ProtectionDomain& pd) const {
  reregister(IBV_REREG_MR_CHANGE_PD, pd, nullptr, 0, Access::none);
}

void MemoryRegion::reregister(std::span<std::byte> memory, Parents keep_alive) const {
  reregister(IBV_REREG_MR_CHANGE_TRANSLATION, {}, memory.data(), memory.size(), Access::none,
             std::move(keep_alive));
}

void MemoryRegion::reregister(int changes, const ProtectionDomain& pd, void* address, std::size_t length,
                              Access access, Parents keep_alive) const {
  ibv_mr* region = live(*this);
  const ibv_pd* old_pd = region->pd;
  const bool new_pd = (changes & IBV_REREG_MR_CHANGE_PD) != 0;
  if (new_pd) require_own(region->context, pd.native(), "protection domain");
  const int result = verbs().rereg_mr(region, changes, new_pd ? live(pd) : pd.native(), address, length,
                                      static_cast<int>(access));
  // That one code means that the change was made, and only fork support for the old range is in doubt.
  if (result != 0 && result != IBV_REREG_MR_ERR_DO_FORK_OLD) {
    const Failure failure(see_errno);
    throw failure.explained(region->context, "re-register a memory region", [&] {
      return registration_problem(this->pd().context(), failure, address, length, access);
    });
  }

  RegionState& state = state_of(*this);
  state.record();
  if ((changes & IBV_REREG_MR_CHANGE_ACCESS) != 0) state.is_read_only = !has(access, Access::local_write);
  if (new_pd) state.replace_parent(old_pd, pd);
  if ((changes & IBV_REREG_MR_CHANGE_TRANSLATION) == 0) return;
  // Without a new owner the range may well lie in the old one's memory, so that stays.
  if (!keep_alive.empty()) state.memory = std::move(keep_alive);
  state.cover(address, length);
}

}  // namespace verbsmith
