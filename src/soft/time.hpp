#pragma once

#include <cstdint>
#include <optional>

namespace verbsmith::soft {

/// Nanoseconds, of a monotonic clock or between two of its readings.
using Time = std::int64_t;

inline constexpr Time microsecond = 1'000;
inline constexpr Time millisecond = 1'000'000;
inline constexpr Time second = 1'000'000'000;

/// The sooner of two deadlines, either of which may be absent.
constexpr std::optional<Time> earliest(std::optional<Time> one, std::optional<Time> other) noexcept {
  return one && (!other || *one < *other) ? one : other;
}

}  // namespace verbsmith::soft
