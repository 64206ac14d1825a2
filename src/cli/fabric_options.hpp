// The options that say which fabric `ps` and `fault` look at.
#pragma once

#include <CLI/App.hpp>
#include <cstdlib>
#include <string>

namespace verbsmith::cli {

inline void add_fabric_options(CLI::App& command) {
  const auto add = [&](const char* option, const char* variable, const char* value, const char* description) {
    command
        .add_option_function<std::string>(
            option, [variable](const std::string& text) { ::setenv(variable, text.c_str(), 1); }, description)
        ->type_name(value);
  };
  add("--fabric", "VERBSMITH_FABRIC", "NAME", "The fabric of that name");
  add("--fabric-dir", "VERBSMITH_FABRIC_DIR", "DIR", "The fabric in that folder");
}

}  // namespace verbsmith::cli
