// What the libFuzzer harnesses share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>

namespace verbsmith::fuzz {

/// The fuzzer's bytes, taken from the front. Past the end they are zeros.
struct Input {
  std::span<const std::byte> rest;

  std::span<const std::byte> take_bytes(std::size_t at_most) {
    const auto taken = rest.first(std::min(at_most, rest.size()));
    rest = rest.subspan(taken.size());
    return taken;
  }

  template <typename Value>
  Value take() {
    Value value{};
    std::ranges::copy(take_bytes(sizeof value), reinterpret_cast<std::byte*>(&value));
    return value;
  }

  [[nodiscard]] std::string_view text() const {
    return {reinterpret_cast<const char*>(rest.data()), rest.size()};
  }
};

inline void require(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", property);
  std::abort();
}

}  // namespace verbsmith::fuzz

/// Begins the body of a harness, which has an `Input input`.
#define VERBSMITH_FUZZ                                                                \
  static void run_one(verbsmith::fuzz::Input input);                                  \
  extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) { \
    run_one({std::as_bytes(std::span(data, size))});                                  \
    return 0;                                                                         \
  }                                                                                   \
  static void run_one(verbsmith::fuzz::Input input)
