// The layout of `--help`.
#pragma once

#include <CLI/App.hpp>
#include <CLI/Formatter.hpp>

#include "cli/terminal.hpp"

namespace verbsmith::cli {

/// Keeps to the terminal's width, with each default after its option's description.
class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() { column_width(column); }

  std::string make_usage(const CLI::App* app, std::string name) const override {
    std::string usage = CLI::Formatter::make_usage(app, std::move(name));
    if (app->get_prefix_command())
      usage.insert(usage.find_last_not_of('\n') + 1, " -- COMMAND [ARGUMENT...]");
    return usage;
  }

  std::string make_option(const CLI::Option* option, bool is_positional) const override {
    std::string left = "  " + make_option_name(option, is_positional);
    // A validator's description follows the colon.
    const std::string type = option->get_type_name();
    if (!is_positional && option->get_type_size() != 0) left += ' ' + type.substr(0, type.find(':'));
    left.resize(std::max(left.size() + 1, column), ' ');

    std::string text = option->get_description();
    if (!option->get_default_str().empty()) text += "; by default " + option->get_default_str();
    return left + wrapped(text, column);
  }

 private:
  static constexpr std::size_t column = 22;
};

}  // namespace verbsmith::cli
