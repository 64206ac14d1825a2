#include "soft/os/append.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <sstream>

#include "soft/os/interruptions.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::soft {

bool append_to_file(const std::string& path, std::string_view text, int more_flags) noexcept {
  const Uninterrupted uninterrupted;
  const int callers_errno = errno;
  const int file = ::open(path.c_str(), O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC | more_flags);
  const bool is_written =
      file >= 0 && ::write(file, text.data(), text.size()) == static_cast<ssize_t>(text.size());
  if (file >= 0) ::close(file);
  errno = callers_errno;
  return is_written;
}

void add_tally_marks(std::string_view paths) noexcept {
  errno_result([&] {
    std::istringstream list{std::string(paths)};
    for (std::string path; std::getline(list, path, ':');) append_to_file(path, "1", O_NOFOLLOW);
  });
}

}  // namespace verbsmith::soft
