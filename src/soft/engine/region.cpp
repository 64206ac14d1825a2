#include "soft/engine/region.hpp"

#include <unistd.h>

#include "rules/rules.hpp"
#include "soft/engine/engine.hpp"
#include "soft/os/user_memory.hpp"

namespace verbsmith::soft {
namespace {

void check_access(const Device& device, unsigned access) {
  refuse_if(rules::mr_access_problem(access));
  device.require((access & IBV_ACCESS_ON_DEMAND) == 0 || device.features().odp_caps.general_caps != 0,
                 "on-demand paging");
}

}  // namespace

Region::Range::Range(const Device& device, std::uintptr_t address, std::size_t length, std::uint64_t iova,
                     unsigned access)
    : address_(address), length_(length), iova_(iova), access_(access) {
  check_access(device, access);
  const bool on_demand = (access & IBV_ACCESS_ON_DEMAND) != 0;
  if (on_demand && address == 0 && length == SIZE_MAX) {
    device.require((device.features().odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT) != 0,
                   "implicit on-demand paging");
  } else {
    check_length(device);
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

Region::Range::Range(const Device& device, int descriptor, std::uint64_t offset, std::size_t length,
                     std::uint64_t iova, unsigned access)
    : address_(0), length_(length), iova_(iova), access_(access) {
  constexpr unsigned allowed = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                               IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_RELAXED_ORDERING;
  if ((access & ~allowed) != 0)
    refuse(EINVAL, "a region of a dma-buf cannot have the access {:#x}", access & ~allowed);
  check_access(device, access);
  check_length(device);
  if (length - 1 > SIZE_MAX - iova) refuse(EINVAL, "{} bytes from the iova {:#x} wrap around", length, iova);
  if ((offset - iova) % static_cast<unsigned>(::getpagesize()) != 0) {
    refuse(EINVAL, "the iova {:#x} and the offset {:#x} lie at different places in their pages", iova,
           offset);
  }
  dma_buf_ = map_dma_buf(descriptor, offset, length, (access & IBV_ACCESS_LOCAL_WRITE) != 0);
  address_ = reinterpret_cast<std::uintptr_t>(dma_buf_.start.get());
}

void Region::Range::check_length(const Device& device) const {
  const std::uint64_t most = device.limits().max_mr_size;
  if (length_ == 0 || length_ > most)
    refuse(EINVAL, "a region's length must be 1 to max_mr_size, {}, not {}", most, length_);
}

std::shared_ptr<Region> Region::register_memory(Context& context, const Domain& domain, const Range& range,
                                                DmaHints* hints) {
  auto region = std::make_shared<Region>(context.engine(), Kind::memory);
  region->set_range(range);
  region->backing_ = Use<Usable*>(hints);
  return enrol(std::move(region), context, domain);
}

std::shared_ptr<Region> Region::register_device_memory(Context& context, const Domain& domain,
                                                       const DeviceMemory& memory, std::uint64_t offset,
                                                       std::size_t length, unsigned access) {
  check_access(context.device(), access);
  if ((access & (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND)) != IBV_ACCESS_ZERO_BASED) {
    refuse(EINVAL, "a region of device memory needs IBV_ACCESS_ZERO_BASED, and cannot be on demand");
  }
  auto region = std::make_shared<Region>(context.engine(), Kind::memory);
  const auto backing = context.find<DeviceMemory>(memory.handle(), DeviceMemory::kind);
  region->backing_ = Use<Usable*>(backing.get());
  region->is_on_device_ = true;
  region->memory_ = reinterpret_cast<std::uintptr_t>(backing->range(offset, length, EINVAL).data());
  region->length_ = length;
  region->access_ = access;
  return enrol(std::move(region), context, domain);
}

std::shared_ptr<Region> Region::allocate_window(Context& context, const Domain& domain, ibv_mw_type type) {
  const Device& device = context.device();
  device.require(device.has(IBV_DEVICE_MEM_WINDOW), "memory windows");
  if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) {
    refuse(EINVAL, "a memory window's type must be 1 or 2, not {}", static_cast<int>(type));
  }
  device.require(type == IBV_MW_TYPE_1 || device.has(IBV_DEVICE_MEM_WINDOW_TYPE_2B),
                 "memory windows of type 2");
  const Kind kind = type == IBV_MW_TYPE_1 ? Kind::window_type_1 : Kind::window_type_2;
  return enrol(std::make_shared<Region>(context.engine(), kind), context, domain);
}

std::shared_ptr<Region> Region::allocate_indirect(Context& context, const Domain& domain) {
  auto region = std::make_shared<Region>(context.engine(), Kind::indirect);
  region->layout_ = std::make_unique<IndirectLayout>(context.engine().keys(), domain.protection());
  region->mapping_ = region->layout_.get();
  region->memory_ = IndirectLayout::origin;
  enrol(region, context, domain)->invalidate();
  return region;
}

void Region::change(IndirectChange change) {
  // Its bytes are counted on from IndirectLayout::origin.
  constexpr std::uint64_t longest = UINT64_MAX - IndirectLayout::origin;
  if (change.pieces) layout_->assign(std::move(*change.pieces), change.rounds);
  if (change.is_free) protection_ = *change.is_free ? no_protection : protection();
  if (change.tag) key_ = (key_ & ~KeyTable::tag_mask) | *change.tag;
  start_ = change.start.value_or(start_);
  length_ = std::min(change.length.value_or(length_), longest);
  access_ = (access_ & ~change.access_mask) | (change.access & change.access_mask);
}

bool Region::invalidate() noexcept {
  if (kind_ == Kind::indirect) protection_ = no_protection;
  if (kind_ == Kind::window_type_2) unbind();
  return kind_ == Kind::indirect || kind_ == Kind::window_type_2;
}

void Region::set_range(const Range& range) noexcept {
  memory_ = range.address_;
  length_ = range.length_;
  start_ = (range.access_ & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : range.iova_;
  access_ = range.access_;
  dma_buf_ = range.dma_buf_;
  use_plain_mapping();
}

void Region::use_plain_mapping() noexcept {
  mapping_ = allows(IBV_ACCESS_ON_DEMAND) ? &Mapping::on_demand() : nullptr;
  if (is_in_dma_buf() && !dma_buf_.is_memfd) mapping_ = &Mapping::dma_buf();
}

void Region::start_checking() {
  if (engine_.checker() == nullptr || kind_ != Kind::memory) return;
  check_ = engine_.checker()->check_region(*this);
  mapping_ = check_.get();
}

void Region::stop_checking() noexcept {
  if (!check_) return;
  check_->on_revoked();
  check_.reset();
  use_plain_mapping();
}

std::shared_ptr<Region> Region::enrol(std::shared_ptr<Region> region, Context& context,
                                      const Domain& domain) {
  region->quota_ = context.device().claim(region->is_window() ? Device::Resource::mw : Device::Resource::mr);
  region->domain_ = domain.use(context);
  region->protection_ = domain.protection();
  region->key_ = context.engine().keys().add(*region);
  region->start_checking();
  context.add(region);
  return region;
}

void Region::reregister(const Range& range, DomainUse domain, bool keeps_pages) {
  refuse_if_used("memory region");
  engine_.fabric().revoke_single_copies(key_);
  if (domain) {
    protection_ = domain->protection();
    domain_ = std::move(domain);
  }
  if (check_) check_->on_revoked();
  const std::unique_ptr<RegionCheck> earlier = std::move(check_);
  set_range(range);
  errno_result([this] { start_checking(); });
  if (keeps_pages && earlier && check_) check_->keep_pages_of(*earlier);
}

bool Region::may_carry(const WindowBind& bind, std::uint32_t protection) const noexcept {
  const bool writes = (bind.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  const unsigned needed = IBV_ACCESS_MW_BIND | (writes ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0);
  return kind_ == Kind::memory && !allows(IBV_ACCESS_ZERO_BASED) &&
         extent(protection, needed, bind.address, bind.length);
}

bool Region::bind(const WindowBind& bind, Region* region, std::uint32_t qp_number) noexcept {
  constexpr unsigned remote_rights =
      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  const bool zero_based = (bind.access & IBV_ACCESS_ZERO_BASED) != 0;
  if (!is_window()) return false;
  if (kind_ == Kind::window_type_1 ? zero_based : is_bound() || bind.length == 0) return false;
  if (bind.length != 0 && (region == nullptr || !region->may_carry(bind, protection_))) return false;

  unbind();
  key_ = (key_ & ~KeyTable::tag_mask) | (bind.new_key & KeyTable::tag_mask);
  if (bind.length == 0) return true;
  access_ = (bind.access & remote_rights) | (region->access_ & IBV_ACCESS_ON_DEMAND);
  start_ = zero_based ? 0 : bind.address;
  length_ = bind.length;
  memory_ = region->memory_at(bind.address);
  mapping_ = region->mapping_;
  bound_by_ = qp_number;
  backing_ = Use<Usable*>(region);
  return true;
}

void Region::unbind() noexcept {
  engine_.fabric().revoke_single_copies(key_);
  access_ = 0;
  length_ = 0;
  backing_ = {};
}

void Region::revoke() noexcept {
  stop_checking();
  engine_.keys().remove(*this);
  unbind();
  dma_buf_ = {};
  quota_ = {};
  domain_ = {};
}

}  // namespace verbsmith::soft
