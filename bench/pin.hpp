#pragma once

#include <sched.h>

#include <cerrno>
#include <system_error>

inline void require(bool success, const char* action) {
  if (!success) throw std::system_error(errno, std::generic_category(), action);
}

/// The CPU that is at `rank` among those that the calling thread may use, or else the last of them.
inline int allowed_cpu(int rank) {
  cpu_set_t cpus{};
  require(::sched_getaffinity(0, sizeof cpus, &cpus) == 0, "list the CPUs");
  int found = 0;
  for (int cpu = 0; cpu < CPU_SETSIZE && rank >= 0; ++cpu) {
    if (!CPU_ISSET(cpu, &cpus)) continue;
    found = cpu;
    --rank;
  }
  return found;
}

/// Pins the calling thread, and those that it starts later.
inline void pin(int cpu) {
  cpu_set_t cpus{};
  CPU_SET(cpu, &cpus);
  require(::sched_setaffinity(0, sizeof cpus, &cpus) == 0, "pin to a CPU");
}
