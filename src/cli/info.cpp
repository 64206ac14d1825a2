// `verbsmith info`
#include <CLI/CLI.hpp>
#include <memory>

#include "cli/commands.hpp"
#include "cli/description.hpp"
#include "cli/terminal.hpp"

namespace verbsmith::cli {
namespace {

struct InfoOptions {
  std::string device;
  bool json = false;
};

void run_info(const InfoOptions& options) {
  std::vector<Description> descriptions;
  bool complete = true;
  for (const Device& device :
       options.device.empty() ? devices() : std::vector{Device::find(options.device)}) {
    try {
      descriptions.push_back(describe(device));
    } catch (const Error& error) {
      // One broken device must not hide the others.
      complain(error.what());
      complete = false;
    }
  }
  print(options.json ? to_profile(descriptions) : to_text(descriptions));
  if (!complete) throw CLI::RuntimeError(EXIT_FAILURE);
}

}  // namespace

void add_info_command(CLI::App& app) {
  const auto options = std::make_shared<InfoOptions>();
  CLI::App* command = app.add_subcommand("info", "Show the devices: ports, addresses, limits, features");
  command->footer(
      "Examples:\n"
      "  verbsmith info                      every device\n"
      "  verbsmith info mlx5_0               one of them\n"
      "  verbsmith info --json > nic.json    a profile, for the soft device to imitate");
  command->add_option("DEVICE", options->device, "Show only this device");
  command->add_flag("--json", options->json, "Write every value, as a profile for VERBSMITH_PROFILE");
  command->callback([options] { run_info(*options); });
}

}  // namespace verbsmith::cli
