#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "cli/commands.hpp"
#include "cli/help.hpp"
#include "cli/terminal.hpp"
#include "support/printable.hpp"

namespace {

using namespace std::string_view_literals;

constexpr int usage_status = 2;

std::string usage_message(const CLI::App* app, const CLI::Error& error) {
  const auto chosen = app->get_subcommands();
  const std::string name = chosen.empty() ? "verbsmith" : "verbsmith " + chosen.front()->get_name();
  std::string cause = error.what();
  if (const auto rest = app->remaining(); chosen.empty() && !rest.empty() && !rest.front().starts_with('-')) {
    const auto all = app->get_subcommands([](const CLI::App*) { return true; });
    cause = "there is no subcommand '" + rest.front() + "'; choose from:";
    for (const CLI::App* command : all) cause += ' ' + command->get_name();
  }
  return name + ": " + verbsmith::support::printable(cause) + "\nTry `" + name + " --help`.\n";
}

int run(int argc, char** argv) {
  CLI::App app("RDMA for C++ and Python, with a soft device.", "verbsmith");
  app.set_version_flag("--version", "verbsmith " VERBSMITH_VERSION);
  app.formatter(std::make_shared<verbsmith::cli::HelpFormatter>());
  app.failure_message(usage_message);
  app.footer(
      "Examples:\n"
      "  verbsmith check                 does RDMA work here, and if not, why not\n"
      "  verbsmith info                  a NIC if there is one, or else the soft device\n"
      "  verbsmith run -- ibv_devinfo    any RDMA program, with no NIC and no root\n"
      "  verbsmith ps                    what the programs on the soft device are doing\n"
      "  verbsmith perf --help           a subcommand's options and examples\n"
      "\n"
      "Environment:\n"
      "  VERBSMITH_DRIVER      auto (default), system or soft\n"
      "  VERBSMITH_PROFILE     what the soft devices look like: a name or a file, as\n"
      "                        for `verbsmith profile`\n"
      "  VERBSMITH_FABRIC      soft devices reach those with the same value\n"
      "  VERBSMITH_FABRIC_DIR  a folder through which containers share a fabric\n"
      "  VERBSMITH_ADDRESS     an IP address that makes the process a host of its own\n"
      "  NO_COLOR              no colour, even on a terminal");
  app.require_subcommand(0, 1);
  verbsmith::cli::add_check_command(app);
  verbsmith::cli::add_fault_command(app);
  verbsmith::cli::add_info_command(app);
  verbsmith::cli::add_perf_command(app);
  verbsmith::cli::add_profile_command(app);
  verbsmith::cli::add_ps_command(app);
  const bool runs = argc > 1 && argv[1] == "run"sv;
  char** const tail = runs ? std::find(argv, argv + argc, "--"sv) : argv + argc;
  verbsmith::cli::add_run_command(app, {tail, argv + argc});
  try {
    app.parse(static_cast<int>(tail - argv), argv);
  } catch (const CLI::RuntimeError& outcome) {
    return outcome.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : usage_status;
  }
  if (!app.get_subcommands().empty()) return EXIT_SUCCESS;
  std::fputs(app.help().c_str(), stderr);
  return usage_status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    verbsmith::cli::complain(error.what());
    return EXIT_FAILURE;
  }
}
