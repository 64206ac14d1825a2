// The subcommands. Each reports a failure by throwing.
#pragma once

#include <span>

namespace CLI {
class App;
}

namespace verbsmith::cli {

void add_check_command(CLI::App& app);
void add_fault_command(CLI::App& app);
void add_info_command(CLI::App& app);
void add_perf_command(CLI::App& app);
void add_profile_command(CLI::App& app);
void add_ps_command(CLI::App& app);
/// `tail` is the command line from its first `--` on, which the parser must not see.
void add_run_command(CLI::App& app, std::span<char*> tail);

}  // namespace verbsmith::cli
