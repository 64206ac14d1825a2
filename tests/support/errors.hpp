// Assertions on the library's errors.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>

#include "verbsmith/error.hpp"

namespace verbsmith::test {

/// For a refusal whose errno differs between drivers.
constexpr int any_errno = 0;

/// Whether `call` throws an Error with this errno, and a message that has all of `words`.
template <typename Call>
testing::AssertionResult fails(const Call& call, int code,
                               std::initializer_list<std::string_view> words = {}) {
  try {
    static_cast<void>(call());
  } catch (const Error& error) {
    if (code != any_errno && error.code().value() != code) {
      return testing::AssertionFailure() << "errno " << error.code().value() << ": " << error.what();
    }
    for (const std::string_view word : words) {
      if (std::string_view(error.what()).find(word) != std::string_view::npos) continue;
      return testing::AssertionFailure() << "'" << word << "' is not in: " << error.what();
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

/// False if `call` throws EOPNOTSUPP, or EPROTONOSUPPORT as the kernel does for a method that a driver lacks.
template <typename Call>
bool supported(const Call& call) {
  try {
    static_cast<void>(call());
    return true;
  } catch (const Error& error) {
    if (error.code() != std::errc::operation_not_supported &&
        error.code() != std::errc::protocol_not_supported)
      throw;
    return false;
  }
}

}  // namespace verbsmith::test

/// EXPECT_ERROR(expression, errno, words...)
#define EXPECT_ERROR(expression, code, ...) \
  EXPECT_TRUE(::verbsmith::test::fails([&] { return expression; }, code, {__VA_ARGS__}))

/// Skips a test that the device lacks a feature for. The soft device has them all, so there it fails.
#define REQUIRE_FEATURE(present)                               \
  if (!(present)) {                                            \
    ASSERT_NE(::verbsmith::driver_name(), "soft") << #present; \
    GTEST_SKIP() << "the device lacks this feature";           \
  }

/// The same, for a feature that shows only by trying `expression`.
#define REQUIRE_SUPPORT(expression) REQUIRE_FEATURE(::verbsmith::test::supported([&] { return expression; }))
