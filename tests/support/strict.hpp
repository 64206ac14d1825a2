// For the tests that make a mistake on purpose, which the suite also runs in strict mode.
#pragma once

#include <cstdlib>
#include <string>

namespace verbsmith::test {

/// Switches these rules off while it lives. Declare it before the objects that the mistake concerns.
class Breaks {
 public:
  explicit Breaks(const std::string& rules) { ::setenv(variable, (before_ + ',' + rules).c_str(), 1); }
  Breaks(const Breaks&) = delete;
  Breaks& operator=(const Breaks&) = delete;
  ~Breaks() { ::setenv(variable, before_.c_str(), 1); }

 private:
  static constexpr const char* variable = "VERBSMITH_STRICT_OFF";

  std::string before_ = std::getenv(variable) != nullptr ? std::getenv(variable) : "";
};

}  // namespace verbsmith::test
