// The file by which `verbsmith run` learns that something has moved, or that strict mode has made a report.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "cli/run.hpp"
#include "support/environment.hpp"

namespace verbsmith::cli::launch {
namespace {

constexpr std::string_view traffic_prefix = "verbsmith-traffic-";
constexpr std::string_view traffic_suffix = "XXXXXX";

/// If one of those is closed, a new file gets its number, and `supervise` would close it again.
int above_standard_streams(int file) {
  if (file < 0 || file > STDERR_FILENO) return file;
  const int moved = ::fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  ::close(file);
  return moved;
}

/// Removes this user's files whose runs were killed. A living run has locked its own, unless it has only just
/// made it.
void remove_abandoned_files(const std::filesystem::path& folder) {
  constexpr std::time_t seconds_to_lock = 10;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(traffic_prefix) || name.size() != traffic_prefix.size() + traffic_suffix.size())
      continue;
    const auto file = support::Descriptor::unmarked(
        [&] { return ::open(entry->path().c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC); });
    struct stat status{};
    if (file && ::fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_uid == ::geteuid() && status.st_mtime + seconds_to_lock < std::time(nullptr) &&
        ::flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
      ::unlink(entry->path().c_str());
    }
  }
}

}  // namespace

TallyFile::TallyFile(const char* variable, const std::string& option) {
  std::string cause;
  // The fabric's folder comes first, since children in other containers have that one too.
  for (const std::string_view place :
       {support::setting("VERBSMITH_FABRIC_DIR"), support::setting("TMPDIR", "/tmp"),
        std::string_view("/tmp"), std::string_view("/dev/shm")}) {
    if (place.empty()) continue;
    const auto folder = std::filesystem::absolute(place);
    if (folder.string().find(':') != std::string::npos) continue;  // it would split the list
    path_ = (folder / traffic_prefix).string().append(traffic_suffix);
    file_ = support::Descriptor::unmarked(
        [this] { return above_standard_streams(::mkostemp(path_.data(), O_CLOEXEC)); });
    if (!file_) {
      if (cause.empty()) cause = folder.string() + ": " + std::strerror(errno);
      continue;
    }
    ::flock(file_.get(), LOCK_EX | LOCK_NB);
    ::fchmod(file_.get(), 0622);  // a child may become another user
    remove_abandoned_files(folder);
    const std::string outer(support::setting(variable));
    ::setenv(variable, (outer.empty() ? path_ : outer + ':' + path_).c_str(), 1);
    return;
  }
  fail(status_usage, option + " needs a folder to write in; " + cause);
}

TallyFile::~TallyFile() { ::unlink(path_.c_str()); }

bool TallyFile::is_empty() const {
  struct stat status{};
  return ::fstat(file_.get(), &status) != 0 || status.st_size == 0;
}

}  // namespace verbsmith::cli::launch
