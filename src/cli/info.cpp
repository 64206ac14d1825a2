// `verbsmith info`
#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstdio>
#include <memory>

#include "cli/commands.hpp"
#include "cli/description.hpp"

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
      std::fprintf(stderr, "verbsmith: %s\n", error.what());
      complete = false;
    }
  }
  const std::string output = options.json ? to_profile(descriptions) : to_text(descriptions);
  if (std::fputs(output.c_str(), stdout) == EOF || std::fflush(stdout) == EOF) {
    throw Error(errno, "cannot write to standard output");
  }
  if (!complete) throw CLI::RuntimeError(EXIT_FAILURE);
}

}  // namespace

void add_info_command(CLI::App& app) {
  const auto options = std::make_shared<InfoOptions>();
  CLI::App* command =
      app.add_subcommand("info", "Show the RDMA devices: ports, addresses, limits and features");
  command->add_option("DEVICE", options->device, "Show only this device");
  command->add_flag("--json", options->json, "Write every value, as a profile for VERBSMITH_PROFILE");
  command->callback([options] { run_info(*options); });
}

}  // namespace verbsmith::cli
