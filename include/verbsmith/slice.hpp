// Pieces of registered memory, here and at a peer.
// Threads: any.
// Man: ibv_post_send(3).
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "verbsmith/containers.hpp"

namespace verbsmith {

namespace detail {
[[noreturn, gnu::cold]] void throw_bad_slice(std::uint64_t offset, std::uint64_t length, std::uint64_t size);

/// Never adds the two, since their sum may overflow.
constexpr void check_range(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
  if (offset > size || length > size - offset) throw_bad_slice(offset, length, size);
}
}  // namespace detail

/// Bytes of a local memory region, as a work request names them. Like a span, it keeps nothing alive:
/// a request whose region is gone fails with a protection error. Inline data needs no region, only its
/// memory: posting throws EFAULT if that went with the region and is still unmapped.
class Slice {
 public:
  constexpr Slice() noexcept = default;
  /// From rdma-core's form. Unchecked: the device judges it.
  constexpr explicit Slice(const ibv_sge& entry) noexcept : entry_(entry) {}

  /// The iova of the first byte.
  [[nodiscard]] constexpr std::uint64_t address() const noexcept { return entry_.addr; }
  /// In bytes.
  [[nodiscard]] constexpr std::uint32_t size() const noexcept { return entry_.length; }
  /// The key of its region.
  [[nodiscard]] constexpr std::uint32_t lkey() const noexcept { return entry_.lkey; }
  /// In rdma-core's form.
  [[nodiscard]] constexpr const ibv_sge& native() const noexcept { return entry_; }

  /// Part of it; without a length, all from `offset` on.
  /// Throws: ERANGE unless it lies within this slice.
  [[nodiscard]] constexpr Slice slice(std::size_t offset, std::size_t length) const {
    detail::check_range(offset, length, size());
    return Slice({address() + offset, static_cast<std::uint32_t>(length), lkey()});
  }
  [[nodiscard]] constexpr Slice slice(std::size_t offset) const { return slice(offset, size() - offset); }

 private:
  ibv_sge entry_{};
};

static_assert(sizeof(Slice) == sizeof(ibv_sge), "an array of slices is handed to the device as it is");

/// A parameter that takes one slice, several in braces, a contiguous range of them, or `{}` for none. A
/// region or an OwnedSlice counts as a slice, and so does `{region, offset, length}`.
class Slices {
 public:
  constexpr Slices() noexcept = default;
  /// Refers to the slices without copying them, so it must not outlive the statement that names temporary
  /// ones.
  constexpr Slices(const Slice& slice) noexcept : slices_(&slice, 1) {}
  constexpr Slices(std::initializer_list<Slice> slices) noexcept : slices_(slices.begin(), slices.size()) {}
  template <std::convertible_to<std::span<const Slice>> Range>
  constexpr Slices(const Range& slices) noexcept : slices_(slices) {}
  /// All of a region or of an OwnedSlice, or part of one. Leave `room` out: it holds the part.
  /// Throws: ERANGE unless it lies within the region and is shorter than 4 GiB. EBADF if that is empty.
  template <detail::HoldsSlice Owner>
  Slices(Owner&& owner)  // NOLINT(bugprone-forwarding-reference-overload): a Slices holds no slice
      : slices_(&std::forward<Owner>(owner).operator const Slice&(), 1) {}
  template <detail::HoldsSlice Owner>
  Slices(Owner&& owner, std::size_t offset, std::size_t length, Slice&& room = {}) : slices_(&room, 1) {
    room = owner.slice(offset, length);
  }

  /// How many slices there are.
  [[nodiscard]] constexpr int count() const noexcept { return static_cast<int>(slices_.size()); }
  /// Their total length in bytes.
  [[nodiscard]] constexpr std::uint64_t size() const noexcept {
    std::uint64_t total = 0;
    for (const Slice& slice : slices_) total += slice.size();
    return total;
  }
  /// As a request's `sg_list`. rdma-core's structs lack the const, but devices only read the list.
  [[nodiscard]] ibv_sge* native() const noexcept {
    return reinterpret_cast<ibv_sge*>(const_cast<Slice*>(slices_.data()));
  }

 private:
  std::span<const Slice> slices_;
};

/// Bytes of a peer's memory: the target of a read, a write or an atomic, which throws ERANGE if it is longer.
struct RemoteSlice {
  std::uint64_t address = 0;  ///< the peer's iova of the first byte
  std::uint64_t size = 0;     ///< in bytes
  std::uint32_t rkey = 0;     ///< the key of the peer's region or window

  /// Part of it; without a length, all from `offset` on.
  /// Throws: ERANGE unless it lies within this slice.
  [[nodiscard]] constexpr RemoteSlice slice(std::uint64_t offset, std::uint64_t length) const {
    detail::check_range(offset, length, size);
    return {address + offset, length, rkey};
  }
  [[nodiscard]] constexpr RemoteSlice slice(std::uint64_t offset) const {
    return slice(offset, size - offset);
  }

  /// A form that is the same on every architecture, and fits in a connection's private data.
  using Bytes = std::array<std::byte, 20>;
  /// Serializes it for a peer.
  /// Man: none.
  [[nodiscard]] Bytes to_bytes() const noexcept;
  /// Reads what `to_bytes` wrote from the start of `bytes`, since private data arrives padded.
  /// Throws: EINVAL if there are too few bytes.
  /// Man: none.
  [[nodiscard]] static RemoteSlice from_bytes(std::span<const std::byte> bytes);

  /// Compares every member.
  /// Throws: nothing.
  /// Man: none.
  friend bool operator==(const RemoteSlice&, const RemoteSlice&) = default;
};

}  // namespace verbsmith
