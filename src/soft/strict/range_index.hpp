// Finds the ranges of addresses that overlap another, in constant time for ranges of like lengths.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace verbsmith::soft::strict {

struct Range {
  static Range of(const void* place, std::size_t size) noexcept {
    return {reinterpret_cast<std::uintptr_t>(place), reinterpret_cast<std::uintptr_t>(place) + size};
  }

  [[nodiscard]] std::uint64_t size() const noexcept { return end - start; }
  [[nodiscard]] bool overlaps(const Range& other) const noexcept {
    return start < other.end && other.start < end;
  }
  [[nodiscard]] Range within(const Range& other) const noexcept {
    return {std::max(start, other.start), std::min(end, other.end)};
  }
  /// The smallest that covers both. This one may be empty.
  [[nodiscard]] Range joined(const Range& other) const noexcept {
    return size() == 0 ? other : Range{std::min(start, other.start), std::max(end, other.end)};
  }
  /// Rounded outwards to multiples of a power of two.
  [[nodiscard]] Range widened(std::uintptr_t unit) const noexcept {
    return {start & -unit, (end + unit - 1) & -unit};
  }
  bool operator==(const Range&) const = default;

  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
};

/// What a RangeIndex links. Its range must not be empty, nor change while it is in one.
struct IndexedRange : Range {
  void assign(const Range& range) noexcept { static_cast<Range&>(*this) = range; }
  [[nodiscard]] bool is_indexed() const noexcept { return link != nullptr; }

  IndexedRange* next = nullptr;
  IndexedRange** link = nullptr;  ///< what points at it
  unsigned shift = 0;
};

/// A hash table of grids. A range lies in the cell of its start, in the finest grid whose cells are as long
/// as it is. So what overlaps a cell starts there or in the one before.
template <typename Node>
class RangeIndex {
 public:
  /// The only member that allocates. The index holds any number once it has room for one, but gets slower.
  void reserve(std::size_t count) {
    // Most look-ups find nothing, which is quickest in an empty bucket.
    if (4 * count > buckets_.size()) [[unlikely]] {
      rehash(std::max<std::size_t>(8 * std::bit_ceil(count), 16));
    }
  }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

  void insert(Node& node) noexcept {
    node.shift = shift_for(node);
    ++size_;
    ++counts_[node.shift / 2];
    shifts_ |= std::uint64_t{1} << node.shift;
    link_in(node);
  }

  void erase(Node& node) noexcept {
    if (node.next != nullptr) node.next->link = node.link;
    *std::exchange(node.link, nullptr) = node.next;
    --size_;
    if (--counts_[node.shift / 2] == 0) shifts_ &= ~(std::uint64_t{1} << node.shift);
  }

  /// One with this very range for which `test` holds, or null.
  Node* find(const Range& range, auto test) const {
    if (empty()) return nullptr;
    const unsigned shift = shift_for(range);
    for (IndexedRange* node = buckets_[bucket_of(range.start >> shift, shift)]; node != nullptr;
         node = node->next) {
      if (range == *node && test(static_cast<Node&>(*node))) return static_cast<Node*>(node);
    }
    return nullptr;
  }

  /// `visit` must not change the index.
  void for_each_overlapping(const Range& range, auto visit) const {
    for (std::uint64_t shifts = shifts_; shifts != 0; shifts &= shifts - 1) {
      const auto shift = static_cast<unsigned>(std::countr_zero(shifts));
      const std::uintptr_t first = std::max<std::uintptr_t>(range.start >> shift, 1) - 1;
      const std::uintptr_t last = (range.end - 1) >> shift;
      if (last - first > mask_) [[unlikely]] {
        for (IndexedRange* chain : buckets_) {
          for (IndexedRange* node = chain; node != nullptr; node = node->next) {
            if (node->overlaps(range) && node->shift == shift) visit(static_cast<Node&>(*node));
          }
        }
        continue;
      }
      for (std::uintptr_t cell = first; cell <= last; ++cell) {
        for (IndexedRange* node = buckets_[bucket_of(cell, shift)]; node != nullptr; node = node->next) {
          if (node->overlaps(range) && node->shift == shift && node->start >> shift == cell)
            visit(static_cast<Node&>(*node));
        }
      }
    }
  }

 private:
  static unsigned shift_for(const Range& range) noexcept {
    constexpr std::uint64_t finest_cell = 16;
    return std::min(static_cast<unsigned>(std::bit_width((range.size() - 1) | (finest_cell - 1)) + 1) & ~1U,
                    62U);
  }

  [[nodiscard]] std::size_t bucket_of(std::uintptr_t cell, unsigned shift) const noexcept {
    return ((cell + shift) * 0x9e3779b97f4a7c15 >> 32) & mask_;
  }

  void link_in(IndexedRange& node) noexcept {
    node.link = &buckets_[bucket_of(node.start >> node.shift, node.shift)];
    node.next = std::exchange(*node.link, &node);
    if (node.next != nullptr) node.next->link = &node.next;
  }

  [[gnu::noinline]] void rehash(std::size_t count) {
    const std::vector<IndexedRange*> old = std::exchange(buckets_, std::vector<IndexedRange*>(count));
    mask_ = count - 1;
    for (IndexedRange* node : old) {
      while (node != nullptr) link_in(*std::exchange(node, node->next));
    }
  }

  std::vector<IndexedRange*> buckets_;
  std::size_t mask_ = 0;
  std::size_t size_ = 0;
  std::uint64_t shifts_ = 0;  ///< a bit for each grid that is in use
  std::array<std::uint32_t, 32> counts_{};
};

}  // namespace verbsmith::soft::strict
