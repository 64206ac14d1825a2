// Copying to and from the registered memory that a list of SGEs names.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <span>

#include "soft/engine/memory_access.hpp"
#include "soft/engine/path.hpp"
#include "soft/os/user_memory.hpp"
#include "soft/race_detector.hpp"
#include "support/payload_copy.hpp"

namespace verbsmith::soft {

/// `remote` is that of the packet that `from` is part of. Within an engine the two sides may overlap.
inline bool copy_in(const Extent& to, Bytes from, RemotePayload* remote) noexcept {
  if (to.mapping != nullptr) [[unlikely]] {
    return to.mapping->write(to.data, from, remote);
  }
  if (remote != nullptr) [[unlikely]] {
    return remote->copy(to.data, from);
  }
  const race_detector::Dma dma;
  support::copy_bytes(to.data, from.data(), from.size());
  return true;
}

/// The same for an RDMA write, whose target may watch its last bytes: those come last.
inline bool write_in_order(const Extent& to, Bytes from, RemotePayload* remote) noexcept {
  // A program that sees this write may count on all earlier messages.
  std::atomic_thread_fence(std::memory_order_release);
  if (from.size() <= ordered_tail || remote != nullptr ||
      (to.mapping != nullptr && to.mapping->orders_writes()))
    return copy_in(to, from, remote);
  std::array<std::byte, ordered_tail> last{};
  const std::size_t lead = from.size() - last.size();
  std::memcpy(last.data(), &from[lead], last.size());
  if (!copy_in(to, from.first(lead), nullptr)) return false;
  std::atomic_thread_fence(std::memory_order_release);
  return copy_in({to.data + lead, to.mapping}, last, nullptr);
}

inline bool copy_out(const Extent& from, std::span<std::byte> to) noexcept {
  if (from.mapping != nullptr) [[unlikely]] {
    return from.mapping->read(from.data, to);
  }
  const race_detector::Dma dma;
  support::copy_bytes(to.data(), from.data, to.size());
  return true;
}

/// True if `size` bytes of an extent can be read without its mapping.
inline bool lies_in_place(const Extent& extent, std::size_t size) noexcept {
  if (extent.mapping == nullptr) [[likely]] {
    return true;
  }
  return extent.mapping->lies_in_place(extent.data, size);
}

/// Where an atomic can act on an extent of `size` bytes, or null.
inline std::byte* word_of(const Extent& extent, std::size_t size) noexcept {
  return extent.mapping != nullptr ? extent.mapping->word_at(extent.data, size) : extent.data;
}

inline std::uint64_t total_length(std::span<const ibv_sge> entries) noexcept {
  if (entries.size() == 1) return entries[0].length;
  std::uint64_t length = 0;
  for (const auto& entry : entries) length += entry.length;
  return length;
}

/// By member: the application has just written them so, and a wider read would wait for those stores.
inline void copy_entries(std::span<const ibv_sge> from, ibv_sge* to) noexcept {
  const auto copy = [](const volatile ibv_sge& entry) {
    return ibv_sge{entry.addr, entry.length, entry.lkey};
  };
  if (from.size() == 1) [[likely]] {
    *to = copy(from.front());
  } else {
    std::ranges::transform(from, to, copy);
  }
}

/// The caller sees to it that each range lies within the list.
class ScatterList {
 public:
  ScatterList(std::span<const ibv_sge> entries, const MemoryAccess& memory) noexcept
      : entries_(entries), memory_(memory) {}

  /// False on a protection error.
  [[nodiscard]] bool gather(std::uint32_t offset, std::span<std::byte> to) const noexcept {
    return each_piece(offset, to, 0, copy_out);
  }

  [[nodiscard]] bool scatter(std::uint32_t offset, Bytes from,
                             RemotePayload* remote = nullptr) const noexcept {
    return each_piece(offset, from, IBV_ACCESS_LOCAL_WRITE,
                      [remote](const Extent& to, Bytes piece) { return copy_in(to, piece, remote); });
  }

  /// What is left, from `offset` on, of the entry in which that lies.
  [[nodiscard]] ibv_sge piece_at(std::uint32_t offset) const noexcept {
    for (const auto& entry : entries_) {
      if (offset < entry.length) return {entry.addr + offset, entry.length - offset, entry.lkey};
      offset -= entry.length;
    }
    return {};
  }

  /// The range itself if it is one piece that cannot fault, or else null.
  [[nodiscard]] const std::byte* in_place(std::uint32_t offset, std::uint32_t length) const noexcept {
    const ibv_sge piece = offset == 0 && entries_.size() == 1 ? entries_.front() : piece_at(offset);
    if (length > piece.length) return nullptr;
    const auto extent = memory_.local({piece.addr, length, piece.lkey}, 0);
    return lies_in_place(extent, length) ? extent.data : nullptr;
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
      const auto extent = memory_.local({entry.addr + offset, length, entry.lkey}, needed);
      if (!extent || !copy(extent, rest.first(length))) return false;
      rest = rest.subspan(length);
      offset = 0;
    }
    return true;
  }

  std::span<const ibv_sge> entries_;
  const MemoryAccess& memory_;
};

}  // namespace verbsmith::soft
