// `verbsmith ps`
#include <CLI/App.hpp>
#include <memory>
#include <thread>

#include "cli/commands.hpp"
#include "cli/fabric_options.hpp"
#include "cli/process_text.hpp"
#include "cli/seconds.hpp"
#include "cli/terminal.hpp"

namespace verbsmith::cli {
namespace {

struct PsOptions {
  bool json = false;
  bool watch = false;
  double interval = 1;
  unsigned count = 0;
};

void watch_processes(const PsOptions& options) {
  const bool redraws = !options.json && is_coloured();
  std::vector<cluster::Process> before = cluster::processes();
  for (unsigned shown = 0; options.count == 0 || shown < options.count; ++shown) {
    std::this_thread::sleep_for(std::chrono::duration<double>(options.interval));
    std::vector<cluster::Process> now = cluster::processes();
    const std::string start = redraws ? "\x1b[H\x1b[2J" : shown == 0 ? "" : "\n";
    print(options.json ? cluster::to_json(now, -1) + '\n' : start + to_text(now, &before));
    before = std::move(now);
  }
}

}  // namespace

void add_ps_command(CLI::App& app) {
  const auto options = std::make_shared<PsOptions>();
  CLI::App* command = app.add_subcommand("ps", "Show the soft device's processes and their resources");
  command->footer(
      "Examples:\n"
      "  verbsmith ps                            what is that program waiting for\n"
      "  verbsmith ps --watch                    rates, each second\n"
      "  verbsmith ps --fabric-dir /run/fabric   the containers that share this folder");
  add_fabric_options(*command);
  command->add_flag("--json", options->json, "Write everything as JSON; with --watch, a line each time");
  CLI::Option* watch = command->add_flag("--watch", options->watch, "Show it again and again, with rates");
  add_seconds_option(*command, "--interval", options->interval, "The time between two showings");
  command->get_option("--interval")->needs(watch);
  command->add_option("--count", options->count, "Stop watching after so many showings")
      ->type_name("NUMBER")
      ->check(CLI::PositiveNumber)
      ->needs(watch);
  command->callback([options] {
    if (options->watch) return watch_processes(*options);
    const auto processes = cluster::processes();
    print(options->json ? cluster::to_json(processes) + '\n' : to_text(processes, nullptr));
  });
}

}  // namespace verbsmith::cli
