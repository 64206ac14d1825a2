// Finds one owner's entries in a queue that many share.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace verbsmith::soft {

/// Searching the queue for each owner that is destroyed would take quadratic time. The index is built only
/// then, and only for the entries that it has not seen, so it costs the data path nothing.
template <typename Owner>
class QueueIndex {
 public:
  /// Calls `visit(position)` for each position in [begin, end) at which `owner_at(position)` is `owner`.
  /// Positions count on for ever.
  template <typename OwnerAt, typename Visit>
  void take(Owner owner, std::uint64_t begin, std::uint64_t end, OwnerAt owner_at, Visit visit) noexcept {
    // Most of what it holds has left the queue.
    if (end - first_ > 2 * (end - begin)) restart(begin);
    try {
      for (; next_ < end; ++next_) {
        if (next_ >= begin) positions_[owner_at(next_)].push_back(next_);
      }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the rest is searched below
    }
    if (const auto found = positions_.extract(owner)) {
      for (const std::uint64_t position : found.mapped()) {
        if (position >= begin) visit(position);
      }
    }
    for (std::uint64_t position = next_; position < end; ++position) {
      if (owner_at(position) == owner) visit(position);
    }
  }

  /// Call it when entries have moved.
  void restart(std::uint64_t begin) noexcept {
    decltype(positions_)().swap(positions_);
    first_ = next_ = begin;
  }

 private:
  std::unordered_map<Owner, std::vector<std::uint64_t>> positions_;
  std::uint64_t first_ = 0;
  std::uint64_t next_ = 0;
};

}  // namespace verbsmith::soft
