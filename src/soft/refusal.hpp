// How control-path code fails: it throws a Refusal, and the C entry point turns that into an errno.
#pragma once

#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "support/format.hpp"

namespace verbsmith::soft {

struct Refusal {
  int code;
  std::string detail;
  bool is_probe = false;  ///< programs ask this to learn what the device has, so it is not logged
};

template <typename... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(int code, fmt::format_string<Arguments...> pattern,
                                                   Arguments&&... arguments) {
  throw Refusal{code,
                support::format_arguments(support::text_of(pattern), fmt::make_format_args(arguments...))};
}

/// Answers "there is none" to a question that healthy programs ask.
template <typename... Arguments>
[[noreturn, gnu::cold]] void refuse_probe(int code, fmt::format_string<Arguments...> pattern,
                                          Arguments&&... arguments) {
  throw Refusal{code, support::format(pattern, std::forward<Arguments>(arguments)...), true};
}

/// Refuses with EINVAL if a rule found a fault.
void refuse_if(std::optional<std::string> fault);

/// The ABI grows by flags, and a flag that is ignored would be a promise not kept.
inline void refuse_unknown(std::uint64_t flags, std::uint64_t known, const char* field,
                           int code = EOPNOTSUPP) {
  if ((flags & ~known) != 0) refuse(code, "the soft device does not support {} {:#x}", field, flags & ~known);
}

/// Refuses with the current errno, saying that `action` failed.
[[noreturn]] void refuse_errno(const char* action);

/// Sets errno and the failure detail without throwing, and returns `code`.
int record_failure(int code, std::string detail) noexcept;

/// Call in a catch block: records and logs the exception in flight, and returns its errno. `call` is the
/// function that the application called, or null for work that the device does by itself.
int record_current_failure(const char* call = nullptr) noexcept;

/// Runs `body` for a C function that returns 0 or an errno. The control path has more to do: see Call.
template <typename Body>
int errno_result(const char* call, Body&& body) noexcept {
  try {
    std::forward<Body>(body)();
    return 0;
  } catch (...) {
    return record_current_failure(call);
  }
}

/// The same for work that is no call of the application's.
template <typename Body>
int errno_result(Body&& body) noexcept {
  return errno_result(nullptr, std::forward<Body>(body));
}

/// The same for work that gives a pointer, or null with errno set.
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
