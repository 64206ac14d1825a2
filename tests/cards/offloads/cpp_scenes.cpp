// Makes the calls that pyverbs has no names for, under recorder.c.
#include <array>
#include <cstdio>

#include "verbsmith/mlx5/steering.hpp"
#include "verbsmith/protection_domain.hpp"

namespace mlx5 = verbsmith::mlx5;
namespace dr = mlx5::dr;

namespace {

constexpr std::array bytes{std::byte{0xab}, std::byte{0xcd}};

void say(const std::string& text) {
  std::printf("-> %s\n", text.c_str());
  std::fflush(stdout);
}

template <typename Call>
void say_refusal(Call call) {
  try {
    static_cast<void>(call());
  } catch (const verbsmith::Error& error) {
    say(error.what());
  }
}

void flows(const verbsmith::Context& context) {
  say(std::to_string(mlx5::create_steering_anchor(context, MLX5DV_FLOW_TABLE_TYPE_NIC_TX, 7).id()));
  const mlx5::FlowMatcher matcher =
      mlx5::create_flow_matcher(context, {.mask = bytes, .match_criteria_enable = 1});
  using Attr = mlx5::FlowActionAttr;
  const verbsmith::Flow flow =
      matcher.create_flow(bytes, std::array{Attr::tag(9), Attr::drop(), Attr::default_miss()});
  const auto foreign = mlx5::open().create_pd().create_qp({});
  say_refusal([&] { return matcher.create_flow(bytes, std::array{Attr::to_qp(foreign)}); });
  say_refusal([&] { return matcher.create_flow(std::vector<std::byte>(1 << 16), {}); });
  say_refusal([&] { return mlx5::create_modify_header(context, bytes, MLX5DV_FLOW_TABLE_TYPE_NIC_RX); });
  say_refusal([] { return Attr::apply({}); });
}

/// Nothing but the rule is left of all that it is made of.
dr::Rule steering(const verbsmith::Context& context) {
  const dr::Domain domain = dr::create_domain(context, MLX5DV_DR_DOMAIN_TYPE_NIC_TX);
  domain.reclaim_device_memory(true);
  const dr::Table table = domain.create_table(0);
  const dr::Matcher matcher = table.create_matcher(3, 1, bytes);
  const auto object = mlx5::create_devx_object(context, std::array<std::byte, 16>{}, 16);
  const dr::Action aso = dr::Action::aso(domain, object, 4, 5, 6);
  aso.modify_aso(7, 8, 9);
  dr::Rule rule = matcher.create_rule(bytes, std::array{aso, dr::Action::to_root_table(table, 10)});
  say(table.dump());
  say(matcher.dump());
  say_refusal([&] { return matcher.create_rule(bytes, std::array{dr::Action()}); });
  return rule;
}

}  // namespace

int main() {
  const verbsmith::Context context = mlx5::open({}, mlx5::OpenFlags::devx);
  flows(context);
  const dr::Rule rule = steering(context);
  say(rule.dump());
}
