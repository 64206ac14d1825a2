#include "verbsmith/mlx5/steering.hpp"

#include <cstdio>
#include <cstdlib>

#include "mlx5/devx.hpp"
#include "mlx5/library.hpp"
#include "mlx5/steering_data.hpp"

namespace verbsmith::detail {

VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_dr_action, "steering action", mlx5dv_dr_action_destroy)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_dr_domain, "steering domain", mlx5dv_dr_domain_destroy)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_dr_matcher, "steering matcher", mlx5dv_dr_matcher_destroy)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_dr_rule, "steering rule", mlx5dv_dr_rule_destroy)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_dr_table, "steering table", mlx5dv_dr_table_destroy)
VERBSMITH_DEFINE_KIND(mlx5dv_dr_action)
VERBSMITH_DEFINE_KIND(mlx5dv_dr_domain)
VERBSMITH_DEFINE_KIND(mlx5dv_dr_matcher)
VERBSMITH_DEFINE_KIND(mlx5dv_dr_rule)
VERBSMITH_DEFINE_KIND(mlx5dv_dr_table)

}  // namespace verbsmith::detail

namespace verbsmith::mlx5::dr {

using namespace detail;

namespace {

/// A function whose objects can only have come from libmlx5.
#define VERBSMITH_STEERING(symbol) VERBSMITH_MLX5(nullptr, symbol)

/// `purpose` ends the sentence "cannot create an action that".
Action adopt_action(mlx5dv_dr_action* created, const char* purpose, std::initializer_list<Parent> parents) {
  if (created != nullptr) return Action::adopt(created, parents);
  const Failure failure(see_errno);
  throw failure.error(nullptr, format("create a steering action that {}", purpose));
}

/// Actions as libmlx5 takes them, and as one parent.
struct ActionList {
  explicit ActionList(std::span<const Action> actions)
      : handles(std::make_shared<std::vector<Action>>(actions.begin(), actions.end())) {
    for (const Action& action : actions) natives.push_back(live(action));
  }

  std::shared_ptr<std::vector<Action>> handles;
  std::vector<mlx5dv_dr_action*> natives;
};

mlx5dv_dr_flow_meter_attr meter_attributes(const MeterOptions& options) {
  // libmlx5 copies from the pointer even if there are no bytes.
  static std::byte none{};
  return {.next_table = live(options.next_table),
          .active = static_cast<std::uint8_t>(options.active),
          .reg_c_index = options.reg_c_index,
          .flow_meter_parameter_sz = options.parameters.size(),
          .flow_meter_parameter = options.parameters.empty() ? &none : data_or_null(options.parameters)};
}

template <typename Native>
std::string dump_with(int (*dump)(FILE*, Native*), Native* object) {
  char* text = nullptr;
  std::size_t size = 0;
  FILE* const stream = check(open_memstream(&text, &size), nullptr, "dump the steering entries");
  const int result = dump(stream, object);
  const int reason = result == see_errno ? errno : result;
  const bool is_whole = std::fclose(stream) == 0;
  const std::unique_ptr<char, void (*)(void*)> owner(text, std::free);
  if (result != 0 || !is_whole) fail(result != 0 ? reason : ENOMEM, nullptr, "dump the steering entries");
  return {text, size};
}

}  // namespace

Domain create_domain(const Context& context, mlx5dv_dr_domain_type type) {
  ibv_context* const native = live(context);
  mlx5dv_dr_domain* const created = VERBSMITH_MLX5(native, mlx5dv_dr_domain_create)(native, type);
  return Domain::adopt(check(created, native, "create a steering domain"), {context});
}

Table Domain::create_table(std::uint32_t level) const {
  mlx5dv_dr_table* const created = VERBSMITH_STEERING(mlx5dv_dr_table_create)(live(*this), level);
  return Table::adopt(check(created, nullptr, "create a steering table"), {*this});
}

void Domain::sync(std::uint32_t flags) const {
  check(VERBSMITH_STEERING(mlx5dv_dr_domain_sync)(live(*this), flags), nullptr, "sync a steering domain");
}

void Domain::allow_duplicate_rules(bool allow) const {
  VERBSMITH_STEERING(mlx5dv_dr_domain_allow_duplicate_rules)(live(*this), allow);
}

void Domain::reclaim_device_memory(bool reclaim) const {
  VERBSMITH_STEERING(mlx5dv_dr_domain_set_reclaim_device_memory)(live(*this), reclaim);
}

Matcher Table::create_matcher(std::uint16_t priority, std::uint8_t match_criteria_enable,
                              std::span<const std::byte> mask) const {
  MatchParameters match(mask, "mask");
  mlx5dv_dr_matcher* const created = VERBSMITH_STEERING(mlx5dv_dr_matcher_create)(
      live(*this), priority, match_criteria_enable, match.native());
  return Matcher::adopt(check(created, nullptr, "create a steering matcher"), {*this});
}

void Matcher::set_layout(mlx5dv_dr_matcher_layout layout) const {
  check(VERBSMITH_STEERING(mlx5dv_dr_matcher_set_layout)(live(*this), &layout), nullptr,
        "set the layout of a steering matcher");
}

Rule Matcher::create_rule(std::span<const std::byte> value, std::span<const Action> actions) const {
  MatchParameters match(value, "value");
  ActionList list(actions);
  mlx5dv_dr_rule* const created = VERBSMITH_STEERING(mlx5dv_dr_rule_create)(
      live(*this), match.native(), list.natives.size(), list.natives.data());
  return Rule::adopt(check(created, nullptr, "create a steering rule"), {*this, list.handles});
}

std::string Domain::dump() const { return dump_with(VERBSMITH_STEERING(mlx5dv_dump_dr_domain), live(*this)); }

std::string Table::dump() const { return dump_with(VERBSMITH_STEERING(mlx5dv_dump_dr_table), live(*this)); }

std::string Matcher::dump() const {
  return dump_with(VERBSMITH_STEERING(mlx5dv_dump_dr_matcher), live(*this));
}

std::string Rule::dump() const { return dump_with(VERBSMITH_STEERING(mlx5dv_dump_dr_rule), live(*this)); }

Action Action::drop() {
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_drop)(), "drops", {});
}

Action Action::default_miss() {
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_default_miss)(), "misses", {});
}

Action Action::tag(std::uint32_t tag) {
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_tag)(tag), "tags", {});
}

Action Action::count(const DevxObject& counter, std::uint32_t offset) {
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_flow_counter)(live(counter), offset),
                      "counts in a DevX flow counter", {counter});
}

Action Action::to_qp(const QueuePair& qp) {
  ibv_qp* const native = live(qp);
  return adopt_action(VERBSMITH_MLX5(native->context, mlx5dv_dr_action_create_dest_ibv_qp)(native),
                      "delivers to a raw packet QP", {qp});
}

Action Action::to_tir(const DevxObject& tir) {
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_dest_devx_tir)(live(tir)),
                      "delivers to a DevX TIR", {tir});
}

Action Action::to_table(const Table& table) {
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_dest_table)(live(table)),
                      "goes on in a table other than the root", {table});
}

Action Action::to_root_table(const Table& table, std::uint16_t priority) {
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_dest_root_table)(live(table), priority),
                      "goes on in the root table", {table});
}

Action Action::to_vport(const Domain& domain, std::uint32_t vport) {
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_dest_vport)(live(domain), vport),
                      "sends to a virtual port of an FDB domain", {domain});
}

Action Action::to_ib_port(const Domain& domain, std::uint32_t port) {
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_dest_ib_port)(live(domain), port),
                      "sends to a port of an FDB domain", {domain});
}

Action Action::to_all(const Domain& domain, std::span<const Branch> branches) {
  struct Entry {
    mlx5dv_dr_action_dest_attr attributes;
    mlx5dv_dr_action_dest_reformat pair;
  };
  std::vector<Entry> entries(branches.size());
  std::vector<mlx5dv_dr_action_dest_attr*> list;
  for (const Branch& branch : branches) {
    Entry& entry = entries[list.size()];
    entry.pair = {branch.reformat.native(), live(branch.destination)};
    if (branch.reformat) {
      entry.attributes.type = MLX5DV_DR_ACTION_DEST_REFORMAT;
      entry.attributes.dest_reformat = &entry.pair;
    } else {
      entry.attributes.type = MLX5DV_DR_ACTION_DEST;
      entry.attributes.dest = entry.pair.dest;
    }
    list.push_back(&entry.attributes);
  }
  const auto held = std::make_shared<std::vector<Branch>>(branches.begin(), branches.end());
  return adopt_action(
      VERBSMITH_STEERING(mlx5dv_dr_action_create_dest_array)(live(domain), list.size(), list.data()),
      "sends to two or more destinations", {domain, held});
}

Action Action::pop_vlan() {
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_pop_vlan)(), "pops a VLAN tag", {});
}

Action Action::push_vlan(const Domain& domain, std::uint32_t header) {
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_push_vlan)(live(domain), header),
                      "pushes a VLAN tag", {domain});
}

Action Action::modify_header(const Domain& domain, std::span<const std::byte> commands, std::uint32_t flags) {
  auto words = header_commands<__be64>(commands);
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_modify_header)(
                          live(domain), flags, commands.size(), words.data()),
                      "modifies headers", {domain});
}

Action Action::reformat(const Domain& domain, mlx5dv_flow_action_packet_reformat_type type,
                        std::span<const std::byte> header, std::uint32_t flags) {
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_packet_reformat)(
                          live(domain), flags, type, header.size(), data_or_null(header)),
                      "reformats packets", {domain});
}

Action Action::sample(const SamplerOptions& options) {
  ActionList list(options.actions);
  mlx5dv_dr_flow_sampler_attr attributes{
      .sample_ratio = options.ratio,
      .default_next_table = live(options.next_table),
      .num_sample_actions = static_cast<std::uint32_t>(list.natives.size()),
      .sample_actions = list.natives.data(),
      .action = options.set_command};
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_flow_sampler)(&attributes), "samples",
                      {options.next_table, list.handles});
}

Action Action::meter(const MeterOptions& options) {
  mlx5dv_dr_flow_meter_attr attributes = meter_attributes(options);
  return adopt_action(VERBSMITH_STEERING(mlx5dv_dr_action_create_flow_meter)(&attributes), "meters",
                      {options.next_table});
}

Action Action::aso(const Domain& domain, const DevxObject& object, std::uint32_t offset, std::uint32_t flags,
                   std::uint8_t reg_c_index) {
  return adopt_action(
      VERBSMITH_STEERING(mlx5dv_dr_action_create_aso)(live(domain), live(object), offset, flags, reg_c_index),
      "runs an ASO", {domain, object});
}

void Action::modify_meter(const MeterOptions& options, std::uint64_t fields) const {
  mlx5dv_dr_flow_meter_attr attributes = meter_attributes(options);
  check(VERBSMITH_STEERING(mlx5dv_dr_action_modify_flow_meter)(live(*this), &attributes, fields), nullptr,
        "modify a meter");
}

void Action::modify_aso(std::uint32_t offset, std::uint32_t flags, std::uint8_t reg_c_index) const {
  check(VERBSMITH_STEERING(mlx5dv_dr_action_modify_aso)(live(*this), offset, flags, reg_c_index), nullptr,
        "modify an ASO action");
}

#undef VERBSMITH_STEERING

}  // namespace verbsmith::mlx5::dr
