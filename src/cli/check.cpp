// `verbsmith check`
#include "check/check.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/commands.hpp"
#include "cli/findings.hpp"
#include "cli/seconds.hpp"
#include "cli/terminal.hpp"

namespace verbsmith::cli {
namespace {

struct CheckOptions {
  std::string device;
  double seconds = check::Options().timeout.count();
  bool json = false;
};

void run_check(const CheckOptions& options) {
  std::vector<check::Finding> findings;
  const auto report = [&](const check::Finding& finding) {
    findings.push_back(finding);
    if (!options.json) print(latest_as_text(findings));
  };
  const std::string driver =
      check::run({options.device, std::chrono::duration<double>(options.seconds)}, report);
  print(options.json ? to_json(findings, driver) : summary(findings, driver));
  if (const int status = exit_status(findings); status != 0) throw CLI::RuntimeError(status);
}

}  // namespace

void add_check_command(CLI::App& app) {
  const auto options = std::make_shared<CheckOptions>();
  CLI::App* command = app.add_subcommand("check", "Say whether RDMA works here, and if not, what to do");
  command->footer(
      "Looks at the host's setup, then sends checked traffic from each port to itself:\n"
      "through the connection manager (cm), with extended CQs over three transports\n"
      "(cq_ud, cq_rc, cq_xrc), with TCP segmentation offload (tso), and on contexts of\n"
      "mlx5's direct verbs (mlx5).\n"
      "\n"
      "Examples:\n"
      "  verbsmith check                            every device\n"
      "  verbsmith check mlx5_0 --json              one of them, for a script\n"
      "  VERBSMITH_DRIVER=system verbsmith check    fail if there is no hardware\n"
      "\n"
      "Exit status:\n"
      "  0  traffic passed, and nothing failed\n"
      "  1  traffic failed, or none could be tried\n"
      "  2  the command line is wrong\n"
      "  3  the setup is wrong");
  command->add_option("DEVICE", options->device, "Check only this device");
  add_seconds_option(*command, "--timeout", options->seconds, "The most time for each check of traffic");
  command->add_flag("--json", options->json, "Write JSON instead of text");
  command->callback([options] { run_check(*options); });
}

}  // namespace verbsmith::cli
