// How a card shares its port among QPs: a tree of weights and limits, and a table of rates.
// Threads: any.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "verbsmith/mlx5/device.hpp"

namespace verbsmith::mlx5 {

/// What an element of the tree gets of its parent's bandwidth. The root has neither member.
/// Man: mlx5dv_sched_node_create(3).
struct Share {
  std::optional<std::uint32_t> weight{};    ///< relative to its siblings
  std::optional<std::uint32_t> max_mbps{};  ///< the most on average, in Mbit/s
};

/// Where QPs hang in the tree. `SchedulingNode::create_leaf` makes it.
/// Man: mlx5dv_sched_node_create(3).
class SchedulingLeaf : public Handle<SchedulingLeaf, mlx5dv_sched_leaf> {
 public:
  using Handle::Handle;

  /// Changes the members that `share` has.
  void modify(const Share& share) const;
};

/// An inner element of the tree, or its root, which `create_scheduling_root` makes.
/// Man: mlx5dv_sched_node_create(3).
class SchedulingNode : public Handle<SchedulingNode, mlx5dv_sched_node> {
 public:
  using Handle::Handle;

  /// A node below this one.
  [[nodiscard]] SchedulingNode create_node(const Share& share = {}) const;
  /// A leaf below this one.
  [[nodiscard]] SchedulingLeaf create_leaf(const Share& share = {}) const;
  /// Changes the members that `share` has.
  void modify(const Share& share) const;
};

/// Starts a tree.
/// Throws: EOPNOTSUPP for a device that is not mlx5 or cannot schedule, EBADF if `context` is empty, or the
/// driver's errno if it refuses.
/// Man: mlx5dv_sched_node_create(3).
[[nodiscard]] SchedulingNode create_scheduling_root(const Context& context);

/// Hangs the requests of a QP in `rts` from one leaf, and on RC its answers to reads from another. An empty
/// handle takes them out of the tree. The QP keeps the leaves alive.
/// Throws: EOPNOTSUPP for a device that is not mlx5 or cannot schedule this type, or the driver's errno if it
/// refuses.
/// Man: mlx5dv_modify_qp_sched_elem(3).
void schedule(const QueuePair& qp, const SchedulingLeaf& requests, const SchedulingLeaf& answers = {});

/// An entry of the card's table of rates, for send queues that DevX makes.
/// Man: mlx5dv_pp_alloc(3).
class PacingEntry : public Handle<PacingEntry, mlx5dv_pp> {
 public:
  using Handle::Handle;

  /// What commands name it by.
  [[nodiscard]] std::uint16_t index() const { return checked()->index; }
};

#define VERBSMITH_MLX5_PACING_FLAGS_MEMBERS(X) X(dedicated, MLX5_IB_UAPI_PP_ALLOC_FLAGS_DEDICATED_INDEX)
/// Without `dedicated`, entries of equal rates share an index.
/// Man: mlx5dv_pp_alloc(3).
VERBSMITH_FLAGS(PacingFlags, std::uint32_t, VERBSMITH_MLX5_PACING_FLAGS_MEMBERS)

/// Makes an entry from the firmware's `set_pp_rate_limit_context`.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EINVAL for more than 65535 bytes, or the driver's errno
/// if it refuses.
/// Man: mlx5dv_pp_alloc(3).
[[nodiscard]] PacingEntry allocate_pacing_entry(const Context& context, std::span<const std::byte> rate,
                                                PacingFlags flags = PacingFlags::none);

}  // namespace verbsmith::mlx5
