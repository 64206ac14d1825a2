// The parts of `verbsmith run`.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "support/descriptor.hpp"
#include "support/device_tree.hpp"

namespace verbsmith::cli::launch {

// As a shell has them.
inline constexpr int status_usage = 2;
inline constexpr int status_not_executable = 126;
inline constexpr int status_not_found = 127;
/// As a process has it after a report of strict mode.
inline constexpr int status_after_reports = 66;

// run_program.cpp

/// Says why in one line, and ends the command with `status`.
[[noreturn]] void fail(int status, const std::string& message);

/// Fails unless `card` is one, and `program` can find its provider.
void check_card(const std::string& card, const std::string& program);

void warn_if_static(const std::string& program);

[[noreturn]] void become(std::vector<std::string> command);

// run_parent.cpp

/// Runs `command` as a child that gets this process's signals, and returns its status as `waitpid` gives it.
/// Calls `meanwhile`, if there is one, twice a second.
int supervise(const std::vector<std::string>& command, const std::function<void()>& meanwhile);

/// Exits, or dies of a signal, as the child with this status did.
[[noreturn]] void end_like(int status);

// run_tally.cpp

/// A file that is named in a variable, and to which each process adds a byte when it first does something,
/// such as move data.
class TallyFile {
 public:
  /// `option` is the one that needs it.
  TallyFile(const char* variable, const std::string& option);
  TallyFile(const TallyFile&) = delete;
  TallyFile& operator=(const TallyFile&) = delete;
  ~TallyFile();

  [[nodiscard]] bool is_empty() const;

 private:
  std::string path_;
  support::Descriptor file_;
};

// run_mount.cpp

/// Makes a user namespace too, unless this process may mount. It must have only one thread.
void enter_mount_namespace();

/// A copy of the soft devices' files, mounted in /sys and /dev.
class MountedTree {
 public:
  /// `library` is the preload library, which makes the files up.
  explicit MountedTree(const std::filesystem::path& library);

  void refresh_counters() noexcept;

 private:
  void copy(const char* folder);

  support::device_tree::Walk* walk_ = nullptr;
  std::vector<std::string> counter_folders_;
};

}  // namespace verbsmith::cli::launch
