// The kernel's clocks. The engine never reads them: it is given a Clock.
#pragma once

#include <ctime>

#include "soft/time.hpp"

namespace verbsmith::soft {

inline Time read_clock(clockid_t clock = CLOCK_MONOTONIC) noexcept {
  timespec time{};
  ::clock_gettime(clock, &time);
  return time.tv_sec * second + time.tv_nsec;
}

constexpr timespec as_timespec(Time time) noexcept { return {time / second, time % second}; }

}  // namespace verbsmith::soft
