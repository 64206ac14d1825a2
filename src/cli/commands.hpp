// The subcommands. Each reports a failure by throwing.
#pragma once

namespace CLI {
class App;
}

namespace verbsmith::cli {

void add_info_command(CLI::App& app);

}  // namespace verbsmith::cli
