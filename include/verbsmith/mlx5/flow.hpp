// Flow rules in the format of mlx5's firmware, which the kernel installs. No card has run these calls.
// Masks, values and header actions are the bytes that the card's programming manual defines.
// Threads: any.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "verbsmith/flow.hpp"
#include "verbsmith/mlx5/devx.hpp"
#include "verbsmith/queue_pair.hpp"

namespace verbsmith::mlx5 {

/// The most bytes in a mask or a value. The kernel's attributes hold no more.
inline constexpr std::size_t max_match_size = UINT16_MAX;

/// A change to each packet of a flow. `create_modify_header` and `create_packet_reformat` make one.
/// Man: mlx5dv_create_flow_action_modify_header(3).
class FlowAction : public Handle<FlowAction, ibv_flow_action> {
 public:
  using Handle::Handle;
};

/// One thing that a flow does with its packets. It keeps its object alive, and so does the flow.
/// Man: mlx5dv_create_flow(3).
class FlowActionAttr {
 public:
  /// Delivers them to a QP.
  /// Throws: EBADF for an empty handle.
  [[nodiscard]] static FlowActionAttr to_qp(const QueuePair& qp);
  /// Passes them to a flow table or a TIR.
  /// Throws: EBADF for an empty handle.
  [[nodiscard]] static FlowActionAttr to_devx(const DevxObject& destination);
  /// Counts them. An `offset` picks one counter of a bulk, and needs a libmlx5 with `__mlx5dv_create_flow`.
  /// Throws: EBADF for an empty handle.
  [[nodiscard]] static FlowActionAttr count(const DevxObject& counter,
                                            std::optional<std::uint32_t> offset = std::nullopt);
  /// Changes them.
  /// Throws: EBADF for an empty handle.
  [[nodiscard]] static FlowActionAttr apply(const FlowAction& action);
  /// Puts `tag` in their completions.
  [[nodiscard]] static FlowActionAttr tag(std::uint32_t tag) noexcept;
  /// Discards them.
  [[nodiscard]] static FlowActionAttr drop() noexcept;
  /// Treats them as if no rule had matched.
  [[nodiscard]] static FlowActionAttr default_miss() noexcept;

 private:
  friend class FlowMatcher;
  explicit FlowActionAttr(int type) noexcept : type_(type) {}
  template <typename Object>
  FlowActionAttr(int type, const Object& object, const ibv_context* context);

  int type_;
  std::uint32_t number_ = 0;  ///< the tag or the offset
  AnyHandle object_;
  void* native_ = nullptr;
  const ibv_context* context_ = nullptr;
};

/// For `create_flow_matcher`.
/// Man: mlx5dv_create_flow_matcher(3).
struct FlowMatcherOptions {
  std::span<const std::byte> mask{};  ///< the bits of the headers that its flows compare
  /// A bit for each part of `mask` that counts; 1 is the outer headers.
  std::uint8_t match_criteria_enable = 0;
  std::uint16_t priority = 0;         ///< the lowest number wins
  FlowType type = FlowType::normal;   ///< libmlx5 takes no other
  FlowFlags flags = FlowFlags::none;  ///< such as `egress`
  /// The table that it goes into, if not the NIC's own for that direction.
  std::optional<mlx5dv_flow_table_type> table_type{};
  /// The port of an RDMA transport table, which release 44 lacks.
  std::optional<std::uint32_t> ib_port{};
};

/// A mask that flows share, each with a value of its own.
/// Man: mlx5dv_create_flow_matcher(3).
class FlowMatcher : public Handle<FlowMatcher, mlx5dv_flow_matcher> {
 public:
  using Handle::Handle;

  /// A rule for the packets that equal `value` under the mask, in force until its last handle goes.
  /// Throws: EINVAL for a value over `max_match_size`, or an action whose context is not among the matcher's
  /// parents. EOPNOTSUPP for more than one destination.
  /// Man: mlx5dv_create_flow(3).
  [[nodiscard]] Flow create_flow(std::span<const std::byte> value,
                                 std::span<const FlowActionAttr> actions) const;
};

/// A way from tables that the program made through DevX back into the kernel's.
/// Man: mlx5dv_create_steering_anchor(3).
class SteeringAnchor : public Handle<SteeringAnchor, mlx5dv_steering_anchor> {
 public:
  using Handle::Handle;

  /// The number of the flow table to name as a destination.
  [[nodiscard]] std::uint32_t id() const { return checked()->id; }
};

/// Creates a matcher.
/// Throws: EINVAL for a mask over `max_match_size`, EOPNOTSUPP if the device is not mlx5 or lacks the
/// feature, EBADF if `context` is empty, or the driver's errno if it refuses.
/// Man: mlx5dv_create_flow_matcher(3).
[[nodiscard]] FlowMatcher create_flow_matcher(const Context& context, const FlowMatcherOptions& options);

/// An action that sets, adds to or copies fields of the headers. Each command has 8 bytes.
/// Throws: EINVAL if `commands` is no multiple of 8 bytes, and otherwise as `create_flow_matcher`.
/// Man: mlx5dv_create_flow_action_modify_header(3).
[[nodiscard]] FlowAction create_modify_header(const Context& context, std::span<const std::byte> commands,
                                              mlx5dv_flow_table_type table_type);

/// An action that puts packets into a tunnel, or takes them out. `header` is what it adds, if anything.
/// Throws: as `create_flow_matcher`.
/// Man: mlx5dv_create_flow_action_packet_reformat(3).
[[nodiscard]] FlowAction create_packet_reformat(const Context& context,
                                                mlx5dv_flow_action_packet_reformat_type type,
                                                std::span<const std::byte> header,
                                                mlx5dv_flow_table_type table_type);

/// An anchor in front of the kernel's table of that type and priority.
/// Throws: as `create_flow_matcher`.
/// Man: mlx5dv_create_steering_anchor(3).
[[nodiscard]] SteeringAnchor create_steering_anchor(const Context& context, mlx5dv_flow_table_type table_type,
                                                    std::uint16_t priority = 0);

}  // namespace verbsmith::mlx5
