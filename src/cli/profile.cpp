// `verbsmith profile`
#include "verbsmith/profile.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/commands.hpp"
#include "cli/terminal.hpp"

namespace verbsmith::cli {

void add_profile_command(CLI::App& app) {
  const auto source = std::make_shared<std::string>();
  CLI::App* command = app.add_subcommand("profile", "Print a profile, such as ibv_devinfo's text, as JSON");
  command->footer(
      "Built-in profiles: connectx6-roce, connectx6-ib, e810, ib, mlx5\n"
      "\n"
      "Examples:\n"
      "  verbsmith profile devinfo.txt           the saved output of `ibv_devinfo -v`\n"
      "  ibv_devinfo -v | verbsmith profile -    the same from a pipe\n"
      "  verbsmith profile e810 > nic.json       a built-in profile, to edit");
  command->add_option("FILE", *source, "A file, a built-in name, or - for standard input")->required();
  command->callback([source] {
    const ConvertedProfile profile = convert_profile(*source);
    for (const std::string& note : profile.notes) complain(note);
    print(profile.json);
  });
}

}  // namespace verbsmith::cli
