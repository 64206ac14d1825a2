#include "support/fork.hpp"

#include <pthread.h>

namespace verbsmith::support {
namespace {

unsigned epoch = 0;

// A child runs its handlers in the order of their registration. Registering ahead of the application's static
// constructors lets its own handlers drop inherited objects safely.
[[gnu::constructor(101)]] void count_forks() {
  ::pthread_atfork(nullptr, nullptr, [] { ++epoch; });
}

}  // namespace

unsigned fork_epoch() noexcept { return epoch; }

}  // namespace verbsmith::support
