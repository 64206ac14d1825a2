// The exception that every call of the library throws.
#pragma once

#include <string>
#include <system_error>

namespace verbsmith {

/// `code()` is an errno, except in a CompletionError. `what()` says what failed and why.
class Error : public std::system_error {
 public:
  /// `what()` is `message`, then the errno's own text in brackets.
  Error(int errno_value, const std::string& message);
  /// `what()` is exactly `message`.
  Error(std::error_code code, const std::string& message);

  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // a string whose copy cannot throw
};

}  // namespace verbsmith
