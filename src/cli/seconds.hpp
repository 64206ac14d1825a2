// An option that takes a time.
#pragma once

#include <CLI/App.hpp>
#include <cstdlib>
#include <string>

namespace verbsmith::cli {

inline void add_seconds_option(CLI::App& command, const std::string& name, double& seconds,
                               const std::string& description) {
  // CLI11's own range lets NaN through.
  const auto complaint = [](const std::string& text) {
    const double value = std::strtod(text.c_str(), nullptr);
    return value >= 0.001 && value <= 3600 ? "" : text + " is not a number of seconds from 0.001 to 3600";
  };
  command.add_option(name, seconds, description)
      ->type_name("SECONDS")
      ->check(complaint)
      ->capture_default_str();
}

}  // namespace verbsmith::cli
