#include "soft/device/region.hpp"

namespace verbsmith::soft {
namespace {

// A freed index waits behind this many others, so that a stale key stays invalid for long.
constexpr std::size_t reuse_distance = 1024;
constexpr std::size_t max_indices = std::size_t{1} << (32 - KeyTable::tag_bits);
constexpr unsigned remote_rights =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

bool may_carry(const Region& region, const WindowBind& bind, std::uint32_t protection) {
  const bool writes = (bind.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  const unsigned needed = IBV_ACCESS_MW_BIND | (writes ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0);
  return region.kind == Region::Kind::memory && (region.access & IBV_ACCESS_ZERO_BASED) == 0 &&
         region.extent(protection, needed, bind.address, bind.length);
}

}  // namespace

void Region::revoke() noexcept {
  KeyTable::get().remove(*this);
  unbind();
  quota = {};
  domain = {};
  device_memory = {};
  dma_hints = {};
}

KeyTable* KeyTable::create() noexcept {
  return new KeyTable;  // NOLINT(bugprone-unhandled-exception-at-new)
}

void KeyTable::add(Region& region) {
  std::uint32_t index = 0;
  if (free_indices_.size() > reuse_distance) {
    index = free_indices_.front();
    free_indices_.pop_front();
  } else {
    if (regions_.size() == max_indices) refuse(ENOMEM, "all {} memory keys are in use", max_indices);
    index = static_cast<std::uint32_t>(regions_.size());
    regions_.push_back(nullptr);
  }
  // An odd step visits every tag, and keeps neighbours' keys far apart.
  last_tag_ = (last_tag_ + 157) & tag_mask;
  region.key = index << tag_bits | last_tag_;
  regions_[index] = &region;
}

void KeyTable::remove(Region& region) noexcept {
  if (find_any_tag(region.key) != &region) return;
  regions_[region.key >> tag_bits] = nullptr;
  errno_result([&] { free_indices_.push_back(region.key >> tag_bits); });
}

bool bind_window(const WindowBind& bind, std::uint32_t protection, std::uint32_t qp_number) noexcept {
  Region* window = KeyTable::get().find_any_tag(bind.window_key);
  if (window == nullptr || window->kind == Region::Kind::memory || window->protection != protection)
    return false;
  const bool zero_based = (bind.access & IBV_ACCESS_ZERO_BASED) != 0;
  if (window->kind == Region::Kind::window_type_1 ? zero_based : window->target || bind.length == 0)
    return false;

  Region* region = KeyTable::get().find(bind.region_key);
  if (bind.length != 0 && (region == nullptr || !may_carry(*region, bind, protection))) return false;

  window->unbind();
  window->key = (window->key & ~KeyTable::tag_mask) | (bind.new_key & KeyTable::tag_mask);
  if (bind.length == 0) return true;
  window->access = (bind.access & remote_rights) | (region->access & IBV_ACCESS_ON_DEMAND);
  window->start = zero_based ? 0 : bind.address;
  window->length = bind.length;
  window->memory = region->memory + (bind.address - region->start);
  window->bound_by = qp_number;
  window->target = Use(region->shared_from_this());
  return true;
}

bool invalidate_window(std::uint32_t key, std::uint32_t protection) noexcept {
  Region* window = KeyTable::get().find(key);
  if (window == nullptr || window->kind != Region::Kind::window_type_2 || window->protection != protection) {
    return false;
  }
  window->unbind();
  return true;
}

}  // namespace verbsmith::soft
