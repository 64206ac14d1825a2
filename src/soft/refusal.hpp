// How control-path code fails: it throws a Refusal, and the C entry point turns that into an errno.
#pragma once

#include <cerrno>
#include <optional>
#include <string>
#include <utility>

#include "support/format.hpp"

namespace verbsmith::soft {

struct Refusal {
  int code;
  std::string detail;
};

template <typename... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(int code, fmt::format_string<Arguments...> pattern,
                                                   Arguments&&... arguments) {
  throw Refusal{code,
                support::format_arguments(support::text_of(pattern), fmt::make_format_args(arguments...))};
}

/// Refuses with EINVAL if a rule found a fault.
void refuse_if(std::optional<std::string> fault);

/// Refuses with the current errno, saying that `action` failed.
[[noreturn]] void refuse_errno(const char* action);

/// Sets errno and the failure detail without throwing, and returns `code`.
int record_failure(int code, std::string detail) noexcept;

/// Call in a catch block: records the exception in flight, and returns its errno.
int record_current_failure() noexcept;

/// Runs `body` for a C function that returns 0 or an errno.
template <typename Body>
int errno_result(Body&& body) noexcept {
  try {
    std::forward<Body>(body)();
    return 0;
  } catch (...) {
    return record_current_failure();
  }
}

/// Runs `body` for a C function that returns 0, or -1 with errno set.
template <typename Body>
int minus_one_result(Body&& body) noexcept {
  return errno_result(std::forward<Body>(body)) == 0 ? 0 : -1;
}

/// Runs `body` for a C function that returns a pointer, or null with errno set.
template <typename Body>
auto pointer_result(Body&& body) noexcept -> decltype(body()) {
  try {
    return std::forward<Body>(body)();
  } catch (...) {
    record_current_failure();
    return nullptr;
  }
}

}  // namespace verbsmith::soft
