// `verbsmith fault`
#include <CLI/App.hpp>
#include <memory>

#include "cli/commands.hpp"
#include "cli/fabric_options.hpp"
#include "cli/terminal.hpp"
#include "support/format.hpp"
#include "verbsmith/cluster.hpp"

namespace verbsmith::cli {
namespace {

struct FaultOptions {
  std::vector<std::string> hosts;
  std::vector<std::string> rules;
  cluster::Target target;
  std::uint64_t seed = 0;

  [[nodiscard]] std::string all_rules() const {
    std::string text;
    for (const std::string& rule : rules) text += (text.empty() ? "" : " ") + rule;
    return text;
  }
};

void report_outcome(const cluster::Outcome& outcome) {
  constexpr const char* who = "verbsmith fault";
  if (!outcome.absent_host.empty()) {
    complain(support::format("{} has no process at present; the partition holds for those that come",
                             outcome.absent_host),
             who);
  }
  for (const int pid : outcome.unreached) {
    complain(
        support::format(
            "process {} does not answer: it follows when it goes on, unless it runs another version", pid),
        who);
  }
}

void add_target_options(CLI::App& command, cluster::Target& target) {
  command.add_option("--host", target.host, "Only the processes of the host with this address")
      ->type_name("IP");
  command.add_option("--pid", target.pid, "Only this process")->type_name("PID")->check(CLI::PositiveNumber);
}

}  // namespace

void add_fault_command(CLI::App& app) {
  const auto options = std::make_shared<FaultOptions>();
  CLI::App* fault = app.add_subcommand("fault", "Partition a running fabric, or change its fault rules");
  fault->footer(
      "Examples:\n"
      "  verbsmith fault partition 10.9.0.1 10.9.0.2\n"
      "  verbsmith fault heal\n"
      "  verbsmith fault add --host 10.9.0.1 drop:rate=0.1,peer=10.9.0.3\n"
      "  verbsmith fault add --pid 4242 port-down:ms=500\n"
      "  verbsmith fault lift --host 10.9.0.1");
  fault->require_subcommand(1);
  add_fabric_options(*fault);
  const auto add_action = [&](const char* name, const char* description, auto act) {
    CLI::App* action = fault->add_subcommand(name, description);
    add_fabric_options(*action);
    action->callback([options, act] { report_outcome(act(*options)); });
    return action;
  };

  add_action("partition", "Let nothing pass between two hosts",
             [](const FaultOptions& given) { return cluster::partition(given.hosts[0], given.hosts[1]); })
      ->add_option("HOSTS", options->hosts, "An IP address of each")
      ->expected(2)
      ->required();

  add_action("heal", "End one partition, or all",
             [](const FaultOptions& given) {
               return given.hosts.empty() ? cluster::heal() : cluster::heal(given.hosts[0], given.hosts[1]);
             })
      ->add_option("HOSTS", options->hosts, "An IP address of each")
      ->expected(2);

  CLI::App* add = add_action("add", "Put rules in force in running processes", [](const FaultOptions& given) {
    return cluster::add_faults(given.target, given.all_rules(), given.seed);
  });
  add->add_option("RULES", options->rules, "Such as drop:rate=0.05")->required();
  add->add_option("--seed", options->seed, "Decides which messages a rate strikes")
      ->type_name("NUMBER")
      ->check(CLI::NonNegativeNumber);
  add_target_options(*add, options->target);

  CLI::App* lift = add_action("lift", "Lift rules from running processes", [](const FaultOptions& given) {
    return cluster::lift_faults(given.target, given.all_rules());
  });
  lift->add_option("RULES", options->rules, "In the words that `verbsmith ps` shows; by default all");
  add_target_options(*lift, options->target);
}

}  // namespace verbsmith::cli
