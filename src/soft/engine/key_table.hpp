// Finds a region by its key. A key is an index and an 8-bit tag, and serves as both the local and the remote
// one.
#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "soft/engine/region.hpp"

namespace verbsmith::soft {

class KeyTable {
 public:
  static constexpr unsigned tag_bits = 8;
  static constexpr std::uint32_t tag_mask = 0xff;

  /// Returns the region's key.
  std::uint32_t add(Region& region) {
    constexpr std::size_t max_indices = std::size_t{1} << (32 - tag_bits);
    if (regions_.empty()) regions_.push_back(nullptr);  // no key has the index 0
    auto index = static_cast<std::uint32_t>(regions_.size());
    if (free_indices_.size() > reuse_distance) {
      index = free_indices_.front();
      free_indices_.pop_front();
    } else {
      if (index == max_indices) refuse(ENOMEM, "all {} memory keys are in use", max_indices);
      regions_.push_back(nullptr);
    }
    regions_[index] = &region;
    // An odd step visits every tag, and keeps neighbours' keys far apart.
    last_tag_ = (last_tag_ + 157) & tag_mask;
    return index << tag_bits | last_tag_;
  }

  /// No key will have an index below `count`. Call it before there are keys.
  void reserve_indices(std::size_t count) { regions_.resize(std::max(count, regions_.size())); }

  void remove(const Region& region) noexcept {
    if (find_any_tag(region.key()) != &region) return;
    regions_[region.key() >> tag_bits] = nullptr;
    errno_result([&] { free_indices_.push_back(region.key() >> tag_bits); });
  }

  [[nodiscard]] Region* find_any_tag(std::uint32_t key) const noexcept {
    return key >> tag_bits < regions_.size() ? regions_[key >> tag_bits] : nullptr;
  }

  [[nodiscard]] Region* find(std::uint32_t key) const noexcept {
    Region* region = find_any_tag(key);
    return region != nullptr && region->key() == key ? region : nullptr;
  }

  /// Has null for the indices that are free.
  [[nodiscard]] const std::vector<Region*>& regions() const noexcept { return regions_; }

 private:
  /// A freed index waits behind this many others, so that a stale key stays invalid for long.
  static constexpr std::size_t reuse_distance = 1024;

  std::vector<Region*> regions_;
  std::deque<std::uint32_t> free_indices_;
  std::uint32_t last_tag_ = 0;
};

}  // namespace verbsmith::soft
