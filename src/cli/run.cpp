// `verbsmith run`: becomes another program, with the soft device in place of rdma-core's libraries.

#include <unistd.h>

#include <CLI/App.hpp>
#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/terminal.hpp"
#include "support/environment.hpp"
#include "verbsmith/device.hpp"
#include "verbsmith/faults.hpp"

namespace verbsmith::cli {
namespace {

namespace fs = std::filesystem;

// As a shell has them.
constexpr int status_usage = 2;
constexpr int status_not_executable = 126;
constexpr int status_not_found = 127;

constexpr std::array built_in_profiles{"ib", "mlx5", "connectx6-roce", "connectx6-ib", "e810"};

[[noreturn]] void fail(int status, const std::string& message) {
  complain(message, "verbsmith run");
  throw CLI::RuntimeError(status);
}

std::string variable(const char* name) { return std::string(support::setting(name)); }

void set_variable(const char* name, const std::string& value) {
  if (value.empty()) {
    ::unsetenv(name);
  } else {
    ::setenv(name, value.c_str(), 1);
  }
}

/// Moves or adds `entry` to the end of a variable's list, so that nested runs do not lengthen it.
void append_to_list(const char* name, const std::string& entry) {
  std::string list;
  std::istringstream old_list(variable(name));
  for (std::string item; std::getline(old_list, item, ':');) {
    if (fs::path(item).filename() != fs::path(entry).filename()) list += item + ':';
  }
  set_variable(name, list + entry);
}

/// Puts `option` first, so that one of the user's own overrides it.
void set_default_option(const char* name, const std::string& option) {
  const std::string own = variable(name);
  if (!own.starts_with(option)) set_variable(name, own.empty() ? option : option + ':' + own);
}

/// Every process of the command reads the profile for itself, perhaps from another folder.
void anchor_profile() {
  const auto profile = variable("VERBSMITH_PROFILE");
  std::error_code ignored;
  if (std::ranges::count(built_in_profiles, profile) != 0 || !fs::exists(profile, ignored)) return;
  if (!fs::is_regular_file(profile, ignored))
    fail(status_usage, "profile " + profile + " is not a regular file");
  set_variable("VERBSMITH_PROFILE", fs::canonical(profile));
}

void anchor_fabric_folder() {
  const auto folder = variable("VERBSMITH_FABRIC_DIR");
  if (!folder.empty()) set_variable("VERBSMITH_FABRIC_DIR", fs::absolute(folder));
}

/// Without the call that failed and its errno, since the user made no such call.
std::string cause_of(const std::system_error& error) {
  std::string text = error.what();
  const auto ending = " (" + error.code().message() + ")";
  if (text.ends_with(ending)) text.resize(text.size() - ending.size());
  const auto colon = text.find(": ");
  return text.starts_with("cannot ") && colon != std::string::npos ? text.substr(colon + 2) : text;
}

/// Tries the settings here, as the command could only report them as "no device".
void check_settings() {
  const auto driver = variable("VERBSMITH_DRIVER");
  set_variable("VERBSMITH_DRIVER", "soft");
  try {
    // These read every setting, and open no device that a fault could fail.
    static_cast<void>(devices());
    static_cast<void>(Faults(""));
  } catch (const std::system_error& error) {
    fail(status_usage, cause_of(error));
  }
  set_variable("VERBSMITH_DRIVER", driver);
}

void preload_libraries() {
  const auto folder = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "libexec/verbsmith";
  if (folder.string().find_first_of(":;") != std::string::npos) {
    fail(status_usage, "the loader cannot preload from " + folder.string() + ", whose name has a ':' or ';'");
  }
  // A space would split an entry of LD_PRELOAD, but not one of the search path.
  const bool by_search = folder.string().find(' ') != std::string::npos;
  if (by_search) append_to_list("LD_LIBRARY_PATH", folder);
  for (const char* name : {VERBSMITH_PRELOAD_FILES}) {
    if (!fs::exists(folder / name))
      fail(status_usage, "the preload library " + (folder / name).string() + " is missing");
    append_to_list("LD_PRELOAD", by_search ? fs::path(name) : folder / name);
  }
  // AddressSanitizer otherwise stops a program in which any library precedes its own.
  append_to_list("ASAN_OPTIONS", "verify_asan_link_order=0");
  // ThreadSanitizer otherwise kills a forked child in which the device starts its helper.
  set_default_option("TSAN_OPTIONS", "die_after_fork=0");
}

[[noreturn]] void become(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (auto& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  ::execvp(arguments[0], arguments.data());
  const int code = errno;
  if (code == ENOENT) fail(status_not_found, command[0] + ": command not found");
  fail(status_not_executable, command[0] + ": " + std::strerror(code));
}

}  // namespace

void add_run_command(CLI::App& app, std::span<char*> tail) {
  auto* run = app.add_subcommand("run", "Run an unmodified RDMA program on the soft device");
  run->footer(
      "The command follows the options, and its children inherit the device.\n"
      "\n"
      "Examples:\n"
      "  verbsmith run -- ibv_devinfo\n"
      "  verbsmith run --profile ib --fabric job-7 -- ctest\n"
      "  verbsmith run --fault drop:rate=0.05 --capture lossy.pcapng -- ./client");
  const auto setter = [](const char* name) {
    return [name](const std::string& value) { set_variable(name, value); };
  };
  run->add_option_function<std::string>(
         "--profile", setter("VERBSMITH_PROFILE"),
         "What the devices look like: ib, mlx5, connectx6-roce, connectx6-ib, e810, or a file with the "
         "output of `verbsmith info --json` or of `ibv_devinfo -v`")
      ->type_name("PROFILE");
  run->add_option_function<std::string>("--fabric", setter("VERBSMITH_FABRIC"),
                                        "Reach only the processes that use the same name")
      ->type_name("NAME");
  run->add_option_function<std::string>("--fabric-dir", setter("VERBSMITH_FABRIC_DIR"),
                                        "Share a fabric with all who use this folder, in any container")
      ->type_name("DIR");
  run->add_option_function<std::string>("--address", setter("VERBSMITH_ADDRESS"),
                                        "Be a host of its own, with this address")
      ->type_name("IP");
  run->add_option_function<std::string>("--fault", setter("VERBSMITH_FAULTS"),
                                        "A failure to rehearse, such as drop:rate=0.05; may be repeated")
      ->type_name("RULE")
      ->multi_option_policy(CLI::MultiOptionPolicy::Join);
  run->add_option_function<std::string>("--seed", setter("VERBSMITH_FAULT_SEED"),
                                        "Decides which messages a rate strikes")
      ->type_name("NUMBER");
  const auto* capture =
      run->add_option_function<std::string>(
             "--capture",
             [](const std::string& file) {
               set_variable("VERBSMITH_CAPTURE", file.empty() ? file : fs::absolute(file).string());
             },
             "Write the traffic to a pcapng file, for Wireshark")
          ->type_name("FILE");
  run->prefix_command();
  run->callback([run, tail, capture] {
    auto command = run->remaining();
    if (!command.empty() && command.front().starts_with('-'))
      fail(status_usage, "unknown option " + command.front());
    command.insert(command.end(), tail.begin(), tail.end());
    if (!command.empty() && command.front() == "--") command.erase(command.begin());
    if (command.empty()) fail(status_usage, "no command given; try: verbsmith run -- ibv_devinfo");
    anchor_profile();
    anchor_fabric_folder();
    check_settings();
    // The check has shown that the file holds nothing but an earlier capture.
    if (*capture && !variable("VERBSMITH_CAPTURE").empty()) fs::resize_file(variable("VERBSMITH_CAPTURE"), 0);
    preload_libraries();
    become(std::move(command));
  });
}

}  // namespace verbsmith::cli
