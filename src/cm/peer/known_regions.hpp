// Finds the region that some bytes lie in, among those that were registered with a connection.
#pragma once

#include <map>

#include "verbsmith/cm/buffer.hpp"

namespace verbsmith::detail {

/// It keeps no region alive, so dropping one deregisters it as ever.
class KnownRegions {
 public:
  void add(const MemoryRegion& region, bool writable);

  /// Makes `buffer` a part of a region of `pd`, if it lies in one. Any other region that it had to look at
  /// goes to `retired`, since this may have become the last reference.
  void resolve(ConstBuffer& buffer, const ibv_pd* pd, bool for_writing, Parents& retired) const;

 private:
  struct Known {
    std::weak_ptr<Resource> region;
    std::size_t size = 0;
    bool writable = false;
  };

  /// By their first address. They may overlap.
  std::multimap<std::uintptr_t, Known> regions_;
  std::size_t longest_ = 0;
  std::size_t sweep_at_ = 0;
};

}  // namespace verbsmith::detail
