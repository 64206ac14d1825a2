// Copying to and from registered memory. Keys are looked up at each copy, as hardware does, so a region
// may be deregistered while a request names it.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "soft/device/region.hpp"
#include "soft/device/user_memory.hpp"

namespace verbsmith::soft {

// Within a node the two sides of a copy may overlap.
inline bool copy_in(const Extent& to, Bytes from) noexcept {
  if (to.on_demand) [[unlikely]] {
    return copy_without_fault(to.data, from.data(), from.size());
  }
  std::memmove(to.data, from.data(), from.size());
  return true;
}

inline bool copy_out(const Extent& from, std::span<std::byte> to) noexcept {
  if (from.on_demand) [[unlikely]] {
    return copy_without_fault(to.data(), from.data, to.size());
  }
  std::memcpy(to.data(), from.data, to.size());
  return true;
}

inline std::uint64_t total_length(std::span<const ibv_sge> entries) noexcept {
  std::uint64_t length = 0;
  for (const auto& entry : entries) length += entry.length;
  return length;
}

/// The caller sees to it that each range lies within the list.
class ScatterList {
 public:
  ScatterList(std::span<const ibv_sge> entries, std::uint32_t protection) noexcept
      : entries_(entries), protection_(protection) {}

  /// False on a protection error.
  [[nodiscard]] bool gather(std::uint32_t offset, std::span<std::byte> to) const noexcept {
    return each_piece(offset, to, 0, copy_out);
  }

  [[nodiscard]] bool scatter(std::uint32_t offset, Bytes from) const noexcept {
    return each_piece(offset, from, IBV_ACCESS_LOCAL_WRITE, copy_in);
  }

  /// The range itself if it is one piece that cannot fault, or else null.
  [[nodiscard]] const std::byte* in_place(std::uint32_t offset, std::uint32_t length) const noexcept {
    for (const auto& entry : entries_) {
      if (offset < entry.length) {
        if (length > entry.length - offset) return nullptr;
        const auto extent = KeyTable::get().local({entry.addr + offset, length, entry.lkey}, protection_, 0);
        return extent.on_demand ? nullptr : extent.data;
      }
      offset -= entry.length;
    }
    return nullptr;
  }

 private:
  template <typename Span, typename Copy>
  bool each_piece(std::uint32_t offset, Span rest, unsigned needed, Copy copy) const noexcept {
    for (const auto& entry : entries_) {
      if (rest.empty()) break;
      if (offset >= entry.length) {
        offset -= entry.length;
        continue;
      }
      const auto length =
          static_cast<std::uint32_t>(std::min<std::size_t>(entry.length - offset, rest.size()));
      const auto extent =
          KeyTable::get().local({entry.addr + offset, length, entry.lkey}, protection_, needed);
      if (!extent || !copy(extent, rest.first(length))) return false;
      rest = rest.subspan(length);
      offset = 0;
    }
    return true;
  }

  std::span<const ibv_sge> entries_;
  std::uint32_t protection_;
};

}  // namespace verbsmith::soft
