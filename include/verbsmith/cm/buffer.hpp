// The local memory that the calls of a Peer take.
// Threads: any.
// Man: none.
#pragma once

#include <concepts>
#include <cstddef>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "verbsmith/buffer_pool.hpp"
#include "verbsmith/memory_region.hpp"

namespace verbsmith {

namespace detail {
class KnownRegions;

template <typename Range>
concept PlainRange = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                     std::is_trivially_copyable_v<std::ranges::range_value_t<Range>>;

template <typename Range>
concept WritableRange = PlainRange<Range> && std::ranges::borrowed_range<Range> &&
                        std::ranges::output_range<Range, std::ranges::range_value_t<Range>>;
}  // namespace detail

/// A string, a contiguous range of plain values, or all or part of a region. It keeps only a region or a
/// pool's buffer alive.
class ConstBuffer {
 public:
  ConstBuffer() noexcept = default;
  /// Refers to the characters, without a terminating zero.
  /// Throws: nothing.
  template <std::convertible_to<std::string_view> Text>
  ConstBuffer(const Text& text) : ConstBuffer(std::span(std::string_view(text))) {}
  /// It could be text or data, which differ in length: say `std::string_view` or `std::span`.
  template <std::size_t size>
  ConstBuffer(char (&characters)[size]) = delete;  // NOLINT(modernize-avoid-c-arrays)
  /// Refers to the bytes of the values.
  /// Throws: nothing.
  template <detail::PlainRange Range>
    requires(!std::convertible_to<const Range&, std::string_view>)
  ConstBuffer(const Range& values)
      : bytes_(std::as_bytes(std::span(std::ranges::data(values), std::ranges::size(values)))),
        size_(bytes_.size()) {}
  /// Refers to the bytes of a pool's buffer.
  /// Throws: EBADF if `slice` is empty.
  ConstBuffer(const OwnedSlice& slice) : bytes_(slice.bytes()), size_(bytes_.size()), owner_(slice) {}
  /// All of a region.
  /// Throws: EBADF if `region` is empty.
  ConstBuffer(const MemoryRegion& region) : ConstBuffer(region, 0, region.size()) {}
  /// Part of a region.
  /// Throws: ERANGE unless it lies within the region. EBADF if `region` is empty.
  ConstBuffer(const MemoryRegion& region, std::size_t offset, std::size_t length)
      : region_(region), offset_(offset), size_(length) {
    detail::check_range(offset, length, region.size());
    if (!region.bytes().empty()) bytes_ = region.bytes().subspan(offset, length);
  }

  /// In bytes.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// The memory. Empty for a region that the CPU cannot reach.
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return bytes_; }
  /// The region that it was made from, or an empty handle.
  [[nodiscard]] const MemoryRegion& region() const noexcept { return region_; }
  /// Where it begins in the region.
  [[nodiscard]] std::size_t offset() const noexcept { return offset_; }

 private:
  friend class detail::KnownRegions;

  std::span<const std::byte> bytes_;
  MemoryRegion region_;
  std::size_t offset_ = 0;
  std::size_t size_ = 0;
  OwnedSlice owner_;
};

/// A buffer that is written to, which can be neither const nor a temporary container.
class MutableBuffer : public ConstBuffer {
 public:
  MutableBuffer() noexcept = default;
  /// Refers to the bytes of the values.
  /// Throws: nothing.
  template <detail::WritableRange Range>
  MutableBuffer(Range&& values)  // NOLINT(bugprone-forwarding-reference-overload): a buffer is no range
      : ConstBuffer(std::as_bytes(std::span(std::ranges::data(values), std::ranges::size(values)))) {}
  /// Refers to the bytes of a pool's buffer.
  /// Throws: EBADF if `slice` is empty.
  MutableBuffer(const OwnedSlice& slice) : ConstBuffer(slice) {}
  /// All of a region, or part of one.
  /// Throws: ERANGE unless it lies within the region. EBADF if `region` is empty.
  MutableBuffer(const MemoryRegion& region) : ConstBuffer(region) {}
  MutableBuffer(const MemoryRegion& region, std::size_t offset, std::size_t length)
      : ConstBuffer(region, offset, length) {}
};

/// Bytes that came from the peer.
struct Message : std::vector<std::byte> {
  using vector::vector;

  /// The bytes as characters, valid while the message is unchanged.
  [[nodiscard]] std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(data()), size()};
  }
};

}  // namespace verbsmith
