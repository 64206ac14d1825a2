#include "verbsmith/mlx5/flow.hpp"

#include <algorithm>

#include "mlx5/devx.hpp"
#include "mlx5/library.hpp"
#include "mlx5/steering_data.hpp"

namespace verbsmith::detail {

VERBSMITH_DECLARE_KIND(ibv_flow_action, "flow action", ibv_destroy_flow_action)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_flow_matcher, "flow matcher", mlx5dv_destroy_flow_matcher)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_steering_anchor, "steering anchor", mlx5dv_destroy_steering_anchor)
VERBSMITH_DEFINE_KIND(ibv_flow_action)
VERBSMITH_DEFINE_KIND(mlx5dv_flow_matcher)
VERBSMITH_DEFINE_KIND(mlx5dv_steering_anchor)

}  // namespace verbsmith::detail

namespace verbsmith::mlx5 {

using namespace detail;

namespace {

// These structs have grown since release 44, and nothing here depends on which of them the headers have.

constexpr std::uint64_t matcher_has_ib_port = 1 << 1;  // MLX5DV_FLOW_MATCHER_MASK_IB_PORT
constexpr int counter_with_offset = 8;                 // MLX5DV_FLOW_ACTION_COUNTERS_DEVX_WITH_OFFSET

/// The newest `mlx5dv_flow_matcher_attr`.
struct MatcherLayout {
  ibv_flow_attr_type type;
  std::uint32_t flags;
  std::uint16_t priority;
  std::uint8_t match_criteria_enable;
  mlx5dv_flow_match_parameters* match_mask;
  std::uint64_t comp_mask;
  mlx5dv_flow_table_type ft_type;
  std::uint32_t ib_port;
};
static_assert(offsetof(MatcherLayout, ft_type) == offsetof(mlx5dv_flow_matcher_attr, ft_type));

/// The `mlx5dv_flow_action_attr` of release 44, which `mlx5dv_create_flow` takes in every release.
struct ShortActionLayout {
  int type;
  union {
    void* object;
    std::uint32_t tag;
  };
};

/// The one that `__mlx5dv_create_flow` takes.
struct LongActionLayout {
  ShortActionLayout start;
  std::uint32_t offset;
};

const ibv_context* context_of_devx(const DevxObject& object) {
  live(object);
  return Internals::state<DevxState>(object).context;
}

}  // namespace

template <typename Object>
FlowActionAttr::FlowActionAttr(int type, const Object& object, const ibv_context* context)
    : type_(type), object_(object), native_(object.native()), context_(context) {}

FlowActionAttr FlowActionAttr::to_qp(const QueuePair& qp) {
  return {MLX5DV_FLOW_ACTION_DEST_IBV_QP, qp, live(qp)->context};
}

FlowActionAttr FlowActionAttr::to_devx(const DevxObject& destination) {
  return {MLX5DV_FLOW_ACTION_DEST_DEVX, destination, context_of_devx(destination)};
}

FlowActionAttr FlowActionAttr::count(const DevxObject& counter, std::optional<std::uint32_t> offset) {
  FlowActionAttr result(offset ? counter_with_offset : int{MLX5DV_FLOW_ACTION_COUNTERS_DEVX}, counter,
                        context_of_devx(counter));
  result.number_ = offset.value_or(0);
  return result;
}

FlowActionAttr FlowActionAttr::apply(const FlowAction& action) {
  return {MLX5DV_FLOW_ACTION_IBV_FLOW_ACTION, action, live(action)->context};
}

FlowActionAttr FlowActionAttr::tag(std::uint32_t tag) noexcept {
  FlowActionAttr result(MLX5DV_FLOW_ACTION_TAG);
  result.number_ = tag;
  return result;
}

FlowActionAttr FlowActionAttr::drop() noexcept { return FlowActionAttr(MLX5DV_FLOW_ACTION_DROP); }

FlowActionAttr FlowActionAttr::default_miss() noexcept {
  return FlowActionAttr(MLX5DV_FLOW_ACTION_DEFAULT_MISS);
}

FlowMatcher create_flow_matcher(const Context& context, const FlowMatcherOptions& options) {
  ibv_context* const native = live(context);
  const auto create = VERBSMITH_MLX5(native, mlx5dv_create_flow_matcher);
  MatchParameters mask(options.mask, "mask");
  MatcherLayout attributes{.type = static_cast<ibv_flow_attr_type>(options.type),
                           .flags = to_native(options.flags),
                           .priority = options.priority,
                           .match_criteria_enable = options.match_criteria_enable,
                           .match_mask = mask.native(),
                           .ft_type = options.table_type.value_or(MLX5DV_FLOW_TABLE_TYPE_NIC_RX),
                           .ib_port = options.ib_port.value_or(0)};
  if (options.table_type) attributes.comp_mask |= MLX5DV_FLOW_MATCHER_MASK_FT_TYPE;
  if (options.ib_port) attributes.comp_mask |= matcher_has_ib_port;
  mlx5dv_flow_matcher* const created =
      create(native, reinterpret_cast<mlx5dv_flow_matcher_attr*>(&attributes));
  return FlowMatcher::adopt(check(created, native, "create a flow matcher"), {context});
}

Flow FlowMatcher::create_flow(std::span<const std::byte> value,
                              std::span<const FlowActionAttr> actions) const {
  mlx5dv_flow_matcher* const matcher = live(*this);
  MatchParameters match(value, "value");
  Parents parents{*this};
  std::vector<ShortActionLayout> short_form;
  std::vector<LongActionLayout> long_form;
  for (const FlowActionAttr& action : actions) {
    // The kernel would take whichever object has the same number in the matcher's context.
    if (action.context_ != nullptr && !Internals::state(*this).ancestor(action.context_))
      throw Error(EINVAL, "an action of the flow belongs to another context than its matcher");
    parents.emplace_back(action.object_);
    ShortActionLayout& entry = short_form.emplace_back(ShortActionLayout{action.type_, {action.native_}});
    if (action.type_ == MLX5DV_FLOW_ACTION_TAG) entry.tag = action.number_;
    long_form.push_back({entry, action.number_});
  }
  const auto as_native = [](auto& list) { return reinterpret_cast<mlx5dv_flow_action_attr*>(list.data()); };
  const bool has_offsets =
      std::ranges::any_of(short_form, [](const auto& entry) { return entry.type == counter_with_offset; });
  ibv_flow* const created = has_offsets ? VERBSMITH_MLX5(nullptr, __mlx5dv_create_flow)(
                                              matcher, match.native(), actions.size(), as_native(long_form),
                                              sizeof(LongActionLayout))
                                        : VERBSMITH_MLX5(nullptr, mlx5dv_create_flow)(
                                              matcher, match.native(), actions.size(), as_native(short_form));
  return Flow::adopt(check(created, nullptr, "create a flow from a matcher"), std::move(parents));
}

FlowAction create_modify_header(const Context& context, std::span<const std::byte> commands,
                                mlx5dv_flow_table_type table_type) {
  ibv_context* const native = live(context);
  const auto create = VERBSMITH_MLX5(native, mlx5dv_create_flow_action_modify_header);
  auto words = header_commands<std::uint64_t>(commands);
  ibv_flow_action* const created = create(native, commands.size(), words.data(), table_type);
  return FlowAction::adopt(check(created, native, "create an action that modifies headers"), {context});
}

FlowAction create_packet_reformat(const Context& context, mlx5dv_flow_action_packet_reformat_type type,
                                  std::span<const std::byte> header, mlx5dv_flow_table_type table_type) {
  ibv_context* const native = live(context);
  ibv_flow_action* const created = VERBSMITH_MLX5(native, mlx5dv_create_flow_action_packet_reformat)(
      native, header.size(), data_or_null(header), type, table_type);
  return FlowAction::adopt(check(created, native, "create an action that reformats packets"), {context});
}

SteeringAnchor create_steering_anchor(const Context& context, mlx5dv_flow_table_type table_type,
                                      std::uint16_t priority) {
  ibv_context* const native = live(context);
  mlx5dv_steering_anchor_attr attributes{.ft_type = table_type, .priority = priority};
  mlx5dv_steering_anchor* const created =
      VERBSMITH_MLX5(native, mlx5dv_create_steering_anchor)(native, &attributes);
  return SteeringAnchor::adopt(check(created, native, "create a steering anchor"), {context});
}

}  // namespace verbsmith::mlx5
