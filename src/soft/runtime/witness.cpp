#include "soft/runtime/witness.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <sstream>

#include "soft/os/interruptions.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {
namespace {

// Never destroyed, since the helper may outlive static destructors.
std::vector<std::string>& traffic_files() {
  static auto& files = *new std::vector<std::string>;
  return files;
}

void tell_of_traffic() noexcept {
  static std::atomic<bool> has_told = false;
  if (has_told.load(std::memory_order_relaxed) || has_told.exchange(true)) return;
  const Uninterrupted uninterrupted;
  const int callers_errno = errno;
  for (const std::string& path : traffic_files()) {
    const int file = ::open(path.c_str(), O_WRONLY | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) continue;
    [[maybe_unused]] const auto written = ::write(file, "1", 1);
    ::close(file);
  }
  errno = callers_errno;
}

}  // namespace

void start_witness_from_environment(Engine& engine) {
  std::istringstream list{std::string(support::setting("VERBSMITH_TRAFFIC_FILES"))};
  traffic_files().clear();
  for (std::string path; std::getline(list, path, ':');) traffic_files().push_back(path);
  if (!traffic_files().empty()) engine.set_witness(tell_of_traffic);
}

}  // namespace verbsmith::soft
