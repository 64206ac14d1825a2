// Of pyverbs.providers.mlx5: mlx5dv_crypto, mlx5dv_flow, mlx5_vfio and the dr_* modules.
#include "framework/function.hpp"
#include "queue_pair.hpp"
#include "verbsmith/mlx5/crypto.hpp"
#include "verbsmith/mlx5/request_builder.hpp"
#include "verbsmith/mlx5/steering.hpp"
#include "verbsmith/mlx5/vfio.hpp"

namespace verbsmith::python {
namespace {

namespace dr = mlx5::dr;

/// The handle of an item of a list, whose class Python has checked.
template <typename Item>
Item handle_in(nb::handle item) {
  static const Parameter parameter{"", "An action", "one that has been created"};
  return Argument<Item&>(item.ptr(), parameter).get();
}

std::vector<dr::Action> steering_actions(nb::handle list) {
  std::vector<dr::Action> actions;
  for (const nb::handle item : list) actions.push_back(handle_in<dr::Action>(item));
  return actions;
}

/// `entry` is a type, an object, and an offset or None.
mlx5::FlowActionAttr flow_action_of(nb::handle entry) {
  const nb::object target = entry[1];
  switch (nb::cast<int>(entry[0])) {
    case MLX5DV_FLOW_ACTION_DEST_IBV_QP: return mlx5::FlowActionAttr::to_qp(handle_in<QueuePair>(target));
    case MLX5DV_FLOW_ACTION_IBV_FLOW_ACTION:
      return mlx5::FlowActionAttr::apply(handle_in<mlx5::FlowAction>(target));
    case MLX5DV_FLOW_ACTION_DEST_DEVX:
      return mlx5::FlowActionAttr::to_devx(handle_in<mlx5::DevxObject>(target));
    default: break;
  }
  const nb::object offset = entry[2];
  return mlx5::FlowActionAttr::count(handle_in<mlx5::DevxObject>(target),
                                     Argument<std::optional<std::uint32_t>>(offset.ptr(), {}).get());
}

dr::MeterOptions meter_options(const mlx5dv_dr_flow_meter_attr& given, const dr::Table& next,
                               Bytes parameters) {
  return {next, given.active != 0, given.reg_c_index, parameters};
}

void bind_crypto() {
  def("_mlx5_crypto_login", [](Context& context, mlx5dv_crypto_login_attr& attributes) {
    mlx5::crypto_login(context, attributes);
  });
  def("_mlx5_crypto_login_state", [](Context& context) { return mlx5::crypto_login_state(context); });
  def("_mlx5_crypto_logout", [](Context& context) { mlx5::crypto_logout(context); });
  def("Mlx5QP._set_crypto_", [](Pair& self, mlx5dv_crypto_attr& given, mlx5::Dek* dek) {
    mlx5dv_crypto_attr attributes = given;
    attributes.dek = dek != nullptr ? dek->native() : nullptr;
    mlx5::set_key_crypto(self.builder(), attributes);
  });
  def("Mlx5CryptoLogin._create_",
      [](Resource& self, Context& context, Bytes credential, std::uint32_t id, std::uint32_t import_key) {
        hold(self, mlx5::create_crypto_login(context, {credential, id, import_key}));
      });
  def("Mlx5CryptoLogin.query", [](mlx5::CryptoLogin& self) { return self.state(); });
  def("Mlx5DEK._create_", [](Resource& self, Context& context, mlx5dv_dek_init_attr& attributes,
                             ProtectionDomain& pd, mlx5::CryptoLogin* login) {
    if (pd.context() != context) throw Error(EINVAL, "the PD belongs to another context");
    hold(self, mlx5::create_dek(pd, attributes, login ? *login : mlx5::CryptoLogin()));
  });
  def("Mlx5DEK.query", [](mlx5::Dek& self) { return self.query(); });
}

void bind_vfio() {
  def("Mlx5VfioContext._open_vfio_",
      [](Resource& self, const std::string& pci_name, std::uint32_t flags, std::uint64_t mask) {
        hold<Context>(self, mlx5::VfioContext::open({pci_name, flags, mask}));
      });
  def("Mlx5VfioContext.get_events_fd", [](mlx5::VfioContext& self) { return self.events_fd(); });
  def("Mlx5VfioContext.process_events", [](mlx5::VfioContext& self) { self.process_events(); });
}

void bind_matched_flows() {
  def("Mlx5FlowMatcher._create_",
      [](Resource& self, Context& context, mlx5dv_flow_matcher_attr& given, Bytes mask,
         std::optional<mlx5dv_flow_table_type> table_type, std::optional<std::uint32_t> port) {
        hold(self, mlx5::create_flow_matcher(context, {.mask = mask,
                                                       .match_criteria_enable = given.match_criteria_enable,
                                                       .priority = given.priority,
                                                       .type = static_cast<FlowType>(given.type),
                                                       .flags = FlowFlags{given.flags},
                                                       .table_type = table_type,
                                                       .ib_port = port}));
      });
  def("Mlx5PacketReformatFlowAction._create_",
      [](Resource& self, Context& context, mlx5dv_flow_action_packet_reformat_type type, Bytes header,
         mlx5dv_flow_table_type table_type) {
        hold(self, mlx5::create_packet_reformat(context, type, header, table_type));
      });
  def("Mlx5ModifyFlowAction._create_",
      [](Resource& self, Context& context, Bytes commands, mlx5dv_flow_table_type table_type) {
        hold(self, mlx5::create_modify_header(context, commands, table_type));
      });
  def("Mlx5Flow._create_matched_",
      [](Resource& self, mlx5::FlowMatcher& matcher, Bytes value, nb::handle list) {
        std::vector<mlx5::FlowActionAttr> actions;
        for (const nb::handle entry : list) actions.push_back(flow_action_of(entry));
        hold(self, matcher.create_flow(value, actions));
      });
}

void bind_steering() {
  def("DrDomain._create_", [](Resource& self, Context& context, mlx5dv_dr_domain_type type) {
    hold(self, dr::create_domain(context, type));
  });
  def("DrDomain.allow_duplicate_rules",
      [](dr::Domain& self, bool allow) { self.allow_duplicate_rules(allow); });
  def("DrDomain.sync", [](dr::Domain& self, std::uint32_t flags) { self.sync(flags); });
  def("DrDomain._dump_", [](dr::Domain& self) { return self.dump(); });
  def("DrTable._create_", [](Resource& self, dr::Domain& domain, std::uint32_t level) {
    hold(self, domain.create_table(level));
  });
  def("DrMatcher._create_",
      [](Resource& self, dr::Table& table, std::uint16_t priority, std::uint8_t criteria, Bytes mask) {
        hold(self, table.create_matcher(priority, criteria, mask));
      });
  def("DrMatcher.set_layout", [](dr::Matcher& self, std::uint32_t log_rules, std::uint32_t flags) {
    self.set_layout({.flags = flags, .log_num_of_rules_hint = log_rules});
  });
  def("DrRule._create_", [](Resource& self, dr::Matcher& matcher, Bytes value, nb::handle actions) {
    hold(self, matcher.create_rule(value, steering_actions(actions)));
  });
}

/// Binds a maker of actions, whose parameters Python passes as they are.
template <auto make, typename... Parameters>
void def_action(const char* name) {
  def(name, [](Resource& self, Parameters... arguments) { hold(self, make(arguments...)); });
}

void bind_steering_actions() {
  using dr::Action, dr::Domain, std::uint32_t;
  def_action<&Action::drop>("DrActionDrop._create_");
  def_action<&Action::default_miss>("DrActionDefMiss._create_");
  def_action<&Action::tag, uint32_t>("DrActionTag._create_");
  def_action<&Action::count, mlx5::DevxObject&, uint32_t>("DrActionFlowCounter._create_");
  def_action<&Action::to_qp, QueuePair&>("DrActionQp._create_");
  def_action<&Action::to_tir, mlx5::DevxObject&>("DrActionDestTir._create_");
  def_action<&Action::to_table, dr::Table&>("DrActionDestTable._create_");
  def_action<&Action::to_vport, Domain&, uint32_t>("DrActionVPort._create_");
  def_action<&Action::to_ib_port, Domain&, uint32_t>("DrActionIBPort._create_");
  def_action<&Action::pop_vlan>("DrActionPopVLan._create_");
  def_action<&Action::push_vlan, Domain&, uint32_t>("DrActionPushVLan._create_");
  def_action<&Action::modify_header, Domain&, Bytes, uint32_t>("DrActionModify._create_");
  def_action<&Action::reformat, Domain&, mlx5dv_flow_action_packet_reformat_type, Bytes, uint32_t>(
      "DrActionPacketReformat._create_");
  def("DrActionDestArray._create_", [](Resource& self, Domain& domain, nb::handle pairs) {
    std::vector<dr::Branch> branches;
    for (const nb::handle pair : pairs) {
      const nb::object destination = pair[0], reformat = pair[1];
      branches.push_back(
          {handle_in<Action>(destination), reformat.is_none() ? Action() : handle_in<Action>(reformat)});
    }
    hold(self, Action::to_all(domain, branches));
  });
  def("DrActionFlowSample._create_",
      [](Resource& self, mlx5dv_dr_flow_sampler_attr& given, dr::Table& next, nb::handle actions) {
        hold(self, Action::sample({given.sample_ratio, next, steering_actions(actions), given.action}));
      });
  def("DrActionFlowMeter._create_",
      [](Resource& self, mlx5dv_dr_flow_meter_attr& given, dr::Table& next, Bytes parameters) {
        hold(self, Action::meter(meter_options(given, next, parameters)));
      });
  def("DrActionFlowMeter._modify_",
      [](Action& self, mlx5dv_dr_flow_meter_attr& given, dr::Table& next, Bytes parameters,
         std::uint64_t fields) { self.modify_meter(meter_options(given, next, parameters), fields); });
}

const Binder mlx5_offloads_binder([] {
  bind_crypto();
  bind_vfio();
  bind_matched_flows();
  bind_steering();
  bind_steering_actions();
});

}  // namespace
}  // namespace verbsmith::python
