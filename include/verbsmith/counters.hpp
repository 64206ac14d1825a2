// Counts of the traffic that flow rules match.
#pragma once

#include <cstdint>
#include <span>

#include "verbsmith/enums.hpp"
#include "verbsmith/handle.hpp"

namespace verbsmith {

class Counters : public Handle<Counters, ibv_counters> {
 public:
  using Handle::Handle;

  [[nodiscard]] Context context() const;

  /// Makes slot `index` count `kind`, for the flows that are later created with a CountAction on these.
  void count(CounterKind kind, std::uint32_t index) const;
  void read(std::span<std::uint64_t> slots, std::uint32_t flags = 0) const;
};

}  // namespace verbsmith
