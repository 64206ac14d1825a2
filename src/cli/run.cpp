// `verbsmith run`: becomes another program, with the soft device in place of rdma-core's libraries.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <CLI/App.hpp>
#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/run.hpp"
#include "support/device_tree.hpp"
#include "support/environment.hpp"
#include "support/srd_reorder.hpp"
#include "verbsmith/device.hpp"
#include "verbsmith/faults.hpp"

namespace verbsmith::cli {
namespace {

namespace fs = std::filesystem;

using launch::fail;
using launch::status_usage;

constexpr std::array built_in_profiles{"ib", "mlx5", "connectx6-roce", "connectx6-ib", "e810"};

std::string variable(const char* name) { return std::string(support::setting(name)); }

void set_variable(const char* name, const std::string& value) {
  if (value.empty()) {
    ::unsetenv(name);
  } else {
    ::setenv(name, value.c_str(), 1);
  }
}

/// Takes out the entries with the file name of `entry`, and returns the others, each with a ':' behind it.
std::string list_without(const char* name, const std::string& entry) {
  std::string list;
  std::istringstream old_list(variable(name));
  for (std::string item; std::getline(old_list, item, ':');) {
    if (fs::path(item).filename() != fs::path(entry).filename()) list += item + ':';
  }
  return list;
}

/// Moves or adds `entry` to the end of a variable's list, so that nested runs do not lengthen it.
void append_to_list(const char* name, const std::string& entry) {
  set_variable(name, list_without(name, entry) + entry);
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

void check_reordering(bool is_an_option) {
  if (is_an_option && variable("VERBSMITH_CARD") != "efa")
    fail(status_usage, "--srd-reorder needs --card efa");
  try {
    static_cast<void>(support::srd_reorder_seed());
  } catch (const std::invalid_argument& error) {
    fail(status_usage, error.what());
  }
}

fs::path preload_folder() {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "libexec/verbsmith";
}

/// The first is the library itself.
std::vector<const char*> preload_files(bool for_a_card) {
  return for_a_card ? std::vector{VERBSMITH_CARD_FILES} : std::vector{VERBSMITH_SOFT_FILES};
}

void check_card_settings() {
  namespace tree = support::device_tree;
  void* library = ::dlopen((preload_folder() / preload_files(true).front()).c_str(), RTLD_NOW | RTLD_LOCAL);
  auto* check = reinterpret_cast<tree::CheckSettings*>(
      library == nullptr ? nullptr : ::dlsym(library, tree::check_symbol));
  if (const char* problem = check == nullptr ? ::dlerror() : check()) fail(status_usage, problem);
}

void preload_libraries(bool for_a_card) {
  const auto folder = preload_folder();
  if (folder.string().find_first_of(":;") != std::string::npos) {
    fail(status_usage, "the loader cannot preload from " + folder.string() + ", whose name has a ':' or ';'");
  }
  // A space would split an entry of LD_PRELOAD, but not one of the search path.
  const bool by_search = folder.string().find(' ') != std::string::npos;
  if (by_search) append_to_list("LD_LIBRARY_PATH", folder);
  for (const char* of_an_outer_run : preload_files(!for_a_card))
    set_variable("LD_PRELOAD", list_without("LD_PRELOAD", of_an_outer_run));
  for (const char* name : preload_files(for_a_card)) {
    if (!fs::exists(folder / name))
      fail(status_usage, "the preload library " + (folder / name).string() + " is missing");
    append_to_list("LD_PRELOAD", by_search ? fs::path(name) : folder / name);
  }
  // AddressSanitizer otherwise stops a program in which any library precedes its own.
  append_to_list("ASAN_OPTIONS", "verify_asan_link_order=0");
  // ThreadSanitizer otherwise kills a forked child in which the device starts its helper.
  set_default_option("TSAN_OPTIONS", "die_after_fork=0");
}

/// Gives the command a file in which its processes leave their counters, unless an outer run has. Its number
/// is above those that scripts pick. Its path serves the processes that do not inherit it.
void open_ledger() {
  constexpr int lowest_number = 200;
  std::error_code ignored;
  if (fs::exists(variable("VERBSMITH_COUNTER_FILE"), ignored)) return;
  const int file = ::memfd_create(support::device_tree::ledger_name, MFD_CLOEXEC);
  const int number = file < 0 ? -1 : ::fcntl(file, F_DUPFD, lowest_number);
  if (file >= 0) ::close(file);
  const fs::path process = fs::canonical("/proc/self", ignored);
  if (number >= 0) set_variable("VERBSMITH_COUNTER_FILE", process / "fd" / std::to_string(number));
}

/// Stays as the command's parent, for the options that leave something to do while it runs or afterwards.
[[noreturn]] void run_as_parent(const std::vector<std::string>& command, bool requires_traffic, bool mounts,
                                bool is_strict) {
  std::optional<launch::MountedTree> tree;
  if (mounts) tree.emplace(preload_folder() / preload_files(!variable("VERBSMITH_CARD").empty()).front());
  std::optional<launch::TallyFile> traffic;
  if (requires_traffic) traffic.emplace("VERBSMITH_TRAFFIC_FILES", "--require-traffic");
  std::optional<launch::TallyFile> reports;
  if (is_strict) reports.emplace("VERBSMITH_STRICT_FILES", "--strict");
  const int status =
      launch::supervise(command, tree ? [&tree] { tree->refresh_counters(); } : std::function<void()>());
  const bool lacks_traffic = traffic && traffic->is_empty();
  traffic.reset();
  const bool has_reports = reports && !reports->is_empty();
  reports.reset();
  if (status == 0 && has_reports)
    fail(launch::status_after_reports, "strict mode has reported a mistake in a process of " + command[0]);
  if (status == 0 && lacks_traffic)
    fail(EXIT_FAILURE, command[0] + " moved nothing over RDMA, and --require-traffic was given");
  launch::end_like(status);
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
      "  verbsmith run --card mlx5 -- ucx_info -d\n"
      "  verbsmith run --require-traffic -- pytest\n"
      "  verbsmith run --strict -- ./client\n"
      "  verbsmith run --fault drop:rate=0.05 --capture lossy.pcapng -- ./client");
  const auto setter = [](const char* name) {
    return [name](const std::string& value) { set_variable(name, value); };
  };
  const auto file_setter = [](const char* name) {
    return [name](const std::string& file) {
      set_variable(name, file.empty() ? file : fs::absolute(file).string());
    };
  };
  run->add_option_function<std::string>(
         "--card", setter("VERBSMITH_CARD"),
         "Emulate a card, mlx5 or efa, under the real libibverbs and its provider")
      ->type_name("CARD");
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
                                        "Decides which messages a rate strikes, and how --strict is unkind")
      ->type_name("NUMBER");
  const auto* reorder = run->add_option_function<std::string>(
                               "--srd-reorder", setter("VERBSMITH_SRD_REORDER"),
                               "Have the efa card carry out SRD requests in an order that this seed decides")
                            ->type_name("SEED");
  const auto* capture =
      run->add_option_function<std::string>("--capture", file_setter("VERBSMITH_CAPTURE"),
                                            "Write the traffic to a pcapng file, for Wireshark")
          ->type_name("FILE");
  const auto* require_traffic =
      run->add_flag("--require-traffic")
          ->description("Fail if the command and its children move nothing over RDMA");
  const auto* mount_sysfs =
      run->add_flag("--mount-sysfs")
          ->description("Mount the devices' files in /sys and /dev, for programs that bypass the C library");
  const auto* strict = run->add_flag_callback(
      "--strict", [] { set_variable("VERBSMITH_STRICT", "1"); },
      "Report the mistakes that only some NICs punish, and fail if there are any");
  run->add_option_function<std::string>("--strict-off", setter("VERBSMITH_STRICT_OFF"),
                                        "Switch rules of --strict off by name; may be repeated")
      ->type_name("RULE,...")
      ->delimiter(',')
      ->multi_option_policy(CLI::MultiOptionPolicy::Join);
  const auto* strict_json =
      run->add_option_function<std::string>("--strict-json", file_setter("VERBSMITH_STRICT_JSON"),
                                            "Also write the reports of --strict to a file, as JSON lines")
          ->type_name("FILE");
  run->prefix_command();
  run->callback([run, tail, reorder, capture, require_traffic, mount_sysfs, strict, strict_json] {
    auto command = run->remaining();
    if (!command.empty() && command.front().starts_with('-'))
      fail(status_usage, "unknown option " + command.front());
    command.insert(command.end(), tail.begin(), tail.end());
    if (!command.empty() && command.front() == "--") command.erase(command.begin());
    if (command.empty()) fail(status_usage, "no command given; try: verbsmith run -- ibv_devinfo");
    check_reordering(!reorder->empty());
    for (const char* option : {"--strict-off", "--strict-json"}) {
      if (run->count(option) != 0 && variable("VERBSMITH_STRICT") != "1")
        fail(status_usage, std::string(option) + " needs --strict");
    }
    anchor_profile();
    anchor_fabric_folder();
    if (*mount_sysfs) launch::enter_mount_namespace();  // before the device can start a thread
    const std::string card = variable("VERBSMITH_CARD");
    if (!card.empty()) launch::check_card(card, command[0]);
    card.empty() ? check_settings() : check_card_settings();
    // The check has shown that the file holds nothing but an earlier capture.
    if (*capture && !variable("VERBSMITH_CAPTURE").empty()) fs::resize_file(variable("VERBSMITH_CAPTURE"), 0);
    if (*strict_json && fs::is_regular_file(variable("VERBSMITH_STRICT_JSON")))
      fs::resize_file(variable("VERBSMITH_STRICT_JSON"), 0);
    preload_libraries(!card.empty());
    open_ledger();
    launch::warn_if_static(command[0]);
    if (*require_traffic || *mount_sysfs || *strict)
      run_as_parent(command, !require_traffic->empty(), !mount_sysfs->empty(), !strict->empty());
    launch::become(command);
  });
}

}  // namespace verbsmith::cli
