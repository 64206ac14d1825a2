#include "soft/log.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "soft/refusal.hpp"
#include "support/environment.hpp"
#include "support/printable.hpp"

namespace verbsmith::soft {
namespace {

std::atomic<bool> logging = false;

}  // namespace

void start_log_from_environment() {
  const std::string_view level = support::setting("VERBSMITH_LOG", "none");
  if (level != "errors" && level != "none") {
    refuse(EINVAL, "VERBSMITH_LOG is '{}'; it can be errors or none", level);
  }
  logging = level == "errors";
}

bool is_logging() noexcept { return logging.load(std::memory_order_relaxed); }

void write_log(fmt::string_view pattern, fmt::format_args arguments) noexcept {
  const int callers_errno = errno;
  try {
    const auto line = support::format("verbsmith[{}]: {}\n", ::getpid(),
                                      support::printable(support::format_arguments(pattern, arguments)));
    // One raw write: lines of several processes do not mix, and it is no point of cancellation.
    ::syscall(SYS_write, STDERR_FILENO, line.data(), line.size());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): with no memory for the line, go without
  }
  errno = callers_errno;
}

void tell_unmodified_program(std::string_view advice) noexcept {
  static std::atomic<bool> has_told = false;
  if (serves_unmodified_program && !is_logging() && !has_told.exchange(true)) warn("{}", advice);
}

}  // namespace verbsmith::soft
