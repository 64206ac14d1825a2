// Of pyverbs.providers.mlx5: the context, mlx5dv_objects and mlx5dv_sched.
#include "framework/function.hpp"
#include "mlx5/lists.hpp"
#include "verbsmith/mlx5/expose.hpp"
#include "verbsmith/mlx5/queues.hpp"
#include "verbsmith/mlx5/scheduling.hpp"

namespace verbsmith::python {
namespace {

using mlx5::Capabilities;

auto query_capabilities(const Context& context, std::optional<Capabilities> given) {
  constexpr Capabilities newer = Capabilities::dc_reads_in_flight | Capabilities::out_of_order_receives;
  const Capabilities wanted = given.value_or(mlx5::all_capabilities | Capabilities::dc_streams |
                                             Capabilities::copy_length | Capabilities::crypto | newer);
  const mlx5dv_context found = mlx5::query_device(context, wanted);
  mlx5::NewerCapabilities rest;
  if ((Capabilities{found.comp_mask} & newer) != Capabilities::none)
    rest = mlx5::query_newer_capabilities(context);
  return std::tuple(
      found, std::pair(rest.max_dc_rd_atom, rest.max_dc_init_rd_atom),
      std::vector(rest.max_out_of_order_receives.begin(), rest.max_out_of_order_receives.end()));
}

void bind_mlx5_context() {
  def("Mlx5Context._open_mlx5_",
      [](Resource& self, const std::string& name, mlx5dv_context_attr& attributes, nb::handle descriptors) {
        hold(self, mlx5::open(Device::find(name), attributes, list_of<int>(descriptors, "fds", "an int")));
      });
  def("Mlx5Context._is_mlx5_",
      [](Resource&, const std::string& name) { return mlx5::is_supported(Device::find(name)); });
  def("Mlx5Context._query_",
      [](Context& self, std::optional<Capabilities> wanted) { return query_capabilities(self, wanted); });
  def("Mlx5Context.get_data_direct_sysfs_path",
      [](Context& self, std::size_t length) { return mlx5::data_direct_path(self, length); });
  def("_mlx5_query_port",
      [](Context& context, std::uint32_t port) { return mlx5::query_port(context, port); });
  def("_mlx5_reserve_qpn", [](Context& context) { return mlx5::reserve_qp_number(context); });
  def("_mlx5_release_qpn",
      [](Context& context, std::uint32_t number) { mlx5::release_qp_number(context, number); });
  def("_mlx5_timestamp_to_ns", [](Context& context, std::uint64_t timestamp) {
    return static_cast<std::uint64_t>(mlx5::Clock(context).to_time(timestamp).count());
  });
}

void bind_exposing() {
  def("_mlx5_expose_pd", [](ProtectionDomain& pd) { return mlx5::expose(pd); });
  def("_mlx5_expose_cq", [](CompletionQueue& cq) { return mlx5::expose(cq); });
  def("_mlx5_expose_qp", [](QueuePair& qp, std::uint64_t parts) { return mlx5::expose(qp, parts); });
  def("_mlx5_expose_srq",
      [](SharedReceiveQueue& srq, std::uint64_t parts) { return mlx5::expose(srq, parts); });
}

mlx5::Share share_of(const mlx5dv_sched_attr& attributes) {
  constexpr std::uint32_t weight = MLX5DV_SCHED_ELEM_ATTR_FLAGS_BW_SHARE;
  constexpr std::uint32_t limit = MLX5DV_SCHED_ELEM_ATTR_FLAGS_MAX_AVG_BW;
  if (attributes.comp_mask != 0 || (attributes.flags & ~(weight | limit)) != 0)
    throw Error(EINVAL, "comp_mask or flags has an unknown bit");
  mlx5::Share share;
  if ((attributes.flags & weight) != 0) share.weight = attributes.bw_share;
  if ((attributes.flags & limit) != 0) share.max_mbps = attributes.max_avg_bw;
  return share;
}

void bind_scheduling() {
  using Node = mlx5::SchedulingNode;
  using Leaf = mlx5::SchedulingLeaf;
  def("Mlx5dvSchedNode._create_",
      [](Resource& self, Context& context, mlx5dv_sched_attr& given, Node* parent) {
        const mlx5::Share share = share_of(given);
        if (parent == nullptr && given.flags != 0)
          throw Error(EINVAL, "the root has neither a weight nor a limit");
        hold(self, parent != nullptr ? parent->create_node(share) : mlx5::create_scheduling_root(context));
      });
  def("Mlx5dvSchedLeaf._create_", [](Resource& self, Context&, mlx5dv_sched_attr& given, Node* parent) {
    if (parent == nullptr) throw Error(EINVAL, "a leaf needs a parent");
    hold(self, parent->create_leaf(share_of(given)));
  });
  def("Mlx5dvSchedNode._modify_", [](Node& self, mlx5dv_sched_attr& given) { self.modify(share_of(given)); });
  def("Mlx5dvSchedLeaf._modify_", [](Leaf& self, mlx5dv_sched_attr& given) { self.modify(share_of(given)); });
  def("_mlx5_schedule", [](QueuePair& qp, Leaf* requests, Leaf* answers) {
    mlx5::schedule(qp, requests != nullptr ? *requests : Leaf(), answers != nullptr ? *answers : Leaf());
  });
}

const Binder mlx5_context_binder([] {
  bind_mlx5_context();
  bind_exposing();
  bind_scheduling();
});

}  // namespace
}  // namespace verbsmith::python
