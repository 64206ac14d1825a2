// Counts of the traffic that flow rules match.
#pragma once

#include <cstdint>
#include <span>

#include "verbsmith/enums.hpp"
#include "verbsmith/handle.hpp"

namespace verbsmith {

/// Numbered slots that count packets or bytes. `Context::create_counters` makes them.
/// Man: ibv_create_counters(3).
class Counters : public Handle<Counters, ibv_counters> {
 public:
  using Handle::Handle;

  /// The context that created them.
  [[nodiscard]] Context context() const;

  /// Makes slot `index` count `kind`, for the flows that are later created with a CountAction on these.
  /// Man: ibv_attach_counters_point_flow(3).
  void count(CounterKind kind, std::uint32_t index) const;
  /// Fills `slots` with the counts, from slot 0. `flags` may be IBV_READ_COUNTERS_ATTR_PREFER_CACHED.
  /// Man: ibv_read_counters(3).
  void read(std::span<std::uint64_t> slots, std::uint32_t flags = 0) const;
};

}  // namespace verbsmith
