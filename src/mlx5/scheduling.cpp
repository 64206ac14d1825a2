#include "verbsmith/mlx5/scheduling.hpp"

#include "mlx5/library.hpp"
#include "verbs/qp_resource.hpp"
#include "verbsmith/queue_pair.hpp"

namespace verbsmith::detail {

VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_sched_node, "scheduling node", mlx5dv_sched_node_destroy)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_sched_leaf, "scheduling leaf", mlx5dv_sched_leaf_destroy)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_pp, "pacing entry", mlx5dv_pp_free)
VERBSMITH_DEFINE_KIND(mlx5dv_pp)

namespace {

/// libmlx5 wants both again with each change, and with each child.
struct TreeElement final : Resource {
  using Resource::Resource;

  ibv_context* context = nullptr;  ///< null if it was adopted
  mlx5dv_sched_node* parent = nullptr;
};

}  // namespace

template <>
std::shared_ptr<Resource> wrap(mlx5dv_sched_node* native, Ownership ownership, Parents parents) {
  return wrap_as<TreeElement>(native, ownership, std::move(parents));
}

template <>
std::shared_ptr<Resource> wrap(mlx5dv_sched_leaf* native, Ownership ownership, Parents parents) {
  return wrap_as<TreeElement>(native, ownership, std::move(parents));
}

}  // namespace verbsmith::detail

namespace verbsmith::mlx5 {

using namespace detail;

namespace {

mlx5dv_sched_attr attributes_of(mlx5dv_sched_node* parent, const Share& share) {
  mlx5dv_sched_attr attributes{
      .parent = parent, .bw_share = share.weight.value_or(0), .max_avg_bw = share.max_mbps.value_or(0)};
  if (share.weight) attributes.flags |= MLX5DV_SCHED_ELEM_ATTR_FLAGS_BW_SHARE;
  if (share.max_mbps) attributes.flags |= MLX5DV_SCHED_ELEM_ATTR_FLAGS_MAX_AVG_BW;
  return attributes;
}

template <typename Element>
const TreeElement& place_of(const Element& element) {
  live(element);
  const auto& state = Internals::state<TreeElement>(element);
  if (state.context == nullptr)
    throw Error(EINVAL, "the place of an adopted scheduling element is not known: use libmlx5's calls on it");
  return state;
}

template <typename Element, typename Create>
Element add_element(Create create, ibv_context* context, const mlx5dv_sched_attr& attributes,
                    Parents parents) {
  Element element = Element::adopt(
      check(create(context, &attributes), context, "create a scheduling element"), std::move(parents));
  auto& state = Internals::state<TreeElement>(element);
  state.context = context;
  state.parent = attributes.parent;
  return element;
}

template <typename Element, typename Modify>
void change_share(const Element& element, Modify modify, const Share& share) {
  const TreeElement& place = place_of(element);
  const mlx5dv_sched_attr attributes = attributes_of(place.parent, share);
  if (place.parent == nullptr && attributes.flags != 0)
    throw Error(EINVAL, "the root of a scheduling tree has neither a weight nor a limit");
  check(modify(element.native(), &attributes), place.context, "modify a scheduling element");
}

}  // namespace

SchedulingNode create_scheduling_root(const Context& context) {
  ibv_context* native = live(context);
  return add_element<SchedulingNode>(VERBSMITH_MLX5(native, mlx5dv_sched_node_create), native, {}, {context});
}

SchedulingNode SchedulingNode::create_node(const Share& share) const {
  ibv_context* context = place_of(*this).context;
  return add_element<SchedulingNode>(VERBSMITH_MLX5(context, mlx5dv_sched_node_create), context,
                                     attributes_of(native(), share), {*this});
}

SchedulingLeaf SchedulingNode::create_leaf(const Share& share) const {
  ibv_context* context = place_of(*this).context;
  return add_element<SchedulingLeaf>(VERBSMITH_MLX5(context, mlx5dv_sched_leaf_create), context,
                                     attributes_of(native(), share), {*this});
}

void SchedulingNode::modify(const Share& share) const {
  live(*this);
  change_share(*this, VERBSMITH_MLX5(nullptr, mlx5dv_sched_node_modify), share);
}

void SchedulingLeaf::modify(const Share& share) const {
  live(*this);
  change_share(*this, VERBSMITH_MLX5(nullptr, mlx5dv_sched_leaf_modify), share);
}

void schedule(const QueuePair& qp, const SchedulingLeaf& requests, const SchedulingLeaf& answers) {
  ibv_context* context = live(qp)->context;
  const int result =
      VERBSMITH_MLX5(context, mlx5dv_modify_qp_sched_elem)(qp.native(), requests.native(), answers.native());
  if (result != 0) {
    const Failure failure(result);
    throw failure.error(
        context, format("schedule QP {}", qp.number()),
        answers && qp.type() != QpType::rc ? "only an RC QP has answers to schedule" : Problem());
  }
  auto& state = Internals::state<QpResource>(qp);
  Parents leaves{requests, answers};
  const std::lock_guard lock(state.mutex);
  state.scheduling_leaves.swap(leaves);
}

PacingEntry allocate_pacing_entry(const Context& context, std::span<const std::byte> rate,
                                  PacingFlags flags) {
  ibv_context* native = live(context);
  const auto allocate = VERBSMITH_MLX5(native, mlx5dv_pp_alloc);
  if (rate.empty() || rate.size() > UINT16_MAX)
    throw Error(EINVAL, format("the context of a rate cannot have {} bytes", rate.size()));
  return PacingEntry::adopt(
      check(allocate(native, rate.size(), rate.data(), to_native(flags)), native, "allocate a pacing entry"),
      {context});
}

}  // namespace verbsmith::mlx5
