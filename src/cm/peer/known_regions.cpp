#include "cm/peer/known_regions.hpp"

#include "verbs/resource.hpp"

namespace verbsmith::detail {
namespace {

std::uintptr_t start_of(std::span<const std::byte> bytes) noexcept {
  return reinterpret_cast<std::uintptr_t>(bytes.data());
}

}  // namespace

void KnownRegions::add(const MemoryRegion& region, bool writable) {
  if (region.bytes().empty()) return;
  if (regions_.size() >= sweep_at_) {
    std::erase_if(regions_, [](const auto& entry) { return entry.second.region.expired(); });
    sweep_at_ = 2 * regions_.size() + 8;
  }
  regions_.emplace(start_of(region.bytes()), Known{Internals::share(region), region.size(), writable});
  longest_ = std::max(longest_, region.size());
}

void KnownRegions::resolve(ConstBuffer& buffer, const ibv_pd* pd, bool for_writing, Parents& retired) const {
  const std::span<const std::byte> bytes = buffer.bytes();
  if (regions_.empty() || bytes.empty() || (buffer.region() && buffer.region().native()->pd == pd)) return;
  const auto covers = [&](std::uintptr_t start, std::size_t size) {
    const std::size_t offset = start_of(bytes) - start;
    return offset < size && bytes.size() <= size - offset;
  };
  for (auto entry = std::reverse_iterator(regions_.upper_bound(start_of(bytes)));
       entry != regions_.rend() && covers(entry->first, longest_); ++entry) {
    const auto& [start, known] = *entry;
    if (!covers(start, known.size) || (for_writing && !known.writable)) continue;
    const MemoryRegion region(known.region.lock());
    if (!region) continue;
    // It may have been re-registered.
    if (region.native()->pd == pd && start_of(region.bytes()) == start && covers(start, region.size())) {
      if (buffer.region()) retired.emplace_back(buffer.region());
      buffer.region_ = region;
      buffer.offset_ = start_of(bytes) - start;
      return;
    }
    retired.emplace_back(region);
  }
}

}  // namespace verbsmith::detail
