// The CPUs that a process and its peers have between them.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <algorithm>

namespace verbsmith::soft {

/// By their affinities, so two processes that are each pinned to a CPU have two, and a container has its
/// share.
class Processors {
 public:
  /// `process` is 0 if it cannot be seen.
  void add_those_of(pid_t process) noexcept {
    cpu_set_t allowed{};
    if (process != 0 && ::sched_getaffinity(process, sizeof allowed, &allowed) == 0) {
      CPU_OR(&known_, &known_, &allowed);
      count_ = std::max<long>(count_, CPU_COUNT(&known_));
    } else {
      count_ = std::max(count_, ::sysconf(_SC_NPROCESSORS_ONLN));
    }
  }

  [[nodiscard]] long count() const noexcept { return count_; }

 private:
  cpu_set_t known_{};
  long count_ = 1;
};

}  // namespace verbsmith::soft
