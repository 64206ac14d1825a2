// The exception that every call of the library throws.
// Threads: any.
// Man: none.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <system_error>

namespace verbsmith {

/// `code()` is an errno, except in a CompletionError. `what()` says what failed and why.
class Error : public std::system_error {
 public:
  /// `what()` is `message`, then the errno's own text in brackets.
  /// Throws: nothing.
  Error(int errno_value, const std::string& message);
  /// `what()` is exactly `message`.
  /// Throws: nothing.
  Error(std::error_code code, const std::string& message);

  /// What failed, on which device, and the cause if one was found.
  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // a string whose copy cannot throw
};

/// The device refused a work request. Those before it in its chain were posted, those after it were not.
class PostError : public Error {
 public:
  /// Adds to `error` the position of the refused request.
  PostError(const Error& error, std::size_t position) noexcept : Error(error), position_(position) {}

  /// The position of the refused request in its chain, from 0.
  [[nodiscard]] std::size_t position() const noexcept { return position_; }

 private:
  std::size_t position_;
};

}  // namespace verbsmith
