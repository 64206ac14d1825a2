#pragma once

#include <sched.h>

#include <cerrno>
#include <system_error>

inline void require(bool success, const char* action) {
  if (!success) throw std::system_error(errno, std::generic_category(), action);
}

/// Pins the calling thread, and those that it starts later.
inline void pin(int cpu) {
  cpu_set_t cpus{};
  CPU_SET(cpu, &cpus);
  require(::sched_setaffinity(0, sizeof cpus, &cpus) == 0, "pin to a CPU");
}
