#include "soft/runtime/strict_exit.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "soft/runtime/guards.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::soft {
namespace {

void end_strictly(int status, void* /*unused*/) {
  look_at_requests_left();
  const int deserved = strict::conclude(status);
  if (deserved == status) return;
  std::fflush(nullptr);
  ::_exit(deserved);
}

// A handler that is added now runs after the program's own, and after all libraries' destructors.
[[gnu::destructor]] void prepare_strict_end() noexcept {
  if (strict::is_in_force()) ::on_exit(end_strictly, nullptr);
}

}  // namespace

void look_at_requests_left() noexcept {
  if (const LockGuard guard; !guard.is_nested()) strict::on_exit();
}

}  // namespace verbsmith::soft
