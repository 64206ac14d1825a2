// What one check found.
#pragma once

#include <string>
#include <string_view>

namespace verbsmith::check {

enum class Result {
  passed,
  warning,  ///< It works, but is likely to cause trouble.
  failed,
  unsupported,  ///< The host or the device does not have it.
  skipped,      ///< It could not be tried.
};

struct Verdict {
  Result result;
  std::string reason;
  std::string advice;  ///< What to do about it; may be empty.

  [[nodiscard]] bool failed() const { return result == Result::failed; }
};

enum class Stage { setup, traffic };

struct Finding {
  std::string_view name;
  Stage stage;
  std::string device;  ///< Empty for the host.
  unsigned port;       ///< 0 for the host, or a whole device.
  Verdict verdict;
};

}  // namespace verbsmith::check
