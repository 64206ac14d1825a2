#include "verbsmith/fork.hpp"

#include <sys/mman.h>

#include <atomic>

#include "verbs/failure.hpp"
#include "verbsmith/device.hpp"

namespace verbsmith {

using namespace detail;

namespace {

std::atomic<bool> fork_init_has_succeeded = false;

}  // namespace

void enable_fork_support() {
  const int result = verbs().fork_init();
  if (result == 0) return fork_init_has_succeeded.store(true);
  throw Failure(result).error(nullptr, "enable fork support",
                              result == EINVAL ? Problem("memory has been registered already") : Problem());
}

ForkStatus fork_status() {
  const auto status = static_cast<ForkStatus>(verbs().is_fork_initialized());
  // A newer ibv_fork_init does nothing where it finds no need. An emulated card tells it so by interposing
  // this very function, which our look-up passes by.
  return status == ForkStatus::disabled && fork_init_has_succeeded ? ForkStatus::unneeded : status;
}

std::shared_ptr<void> keep_from_children(std::span<std::byte> pages) {
  // libibverbs asks the kernel by netlink each time, and only `disabled` can change.
  static const bool was_disabled = fork_status() == ForkStatus::disabled;
  if (pages.empty() || !was_disabled || fork_status() != ForkStatus::disabled) return nullptr;
  if (madvise(pages.data(), pages.size(), MADV_DONTFORK) != 0) {
    const int code = errno;
    throw Error(code,
                format("cannot keep {} bytes at {} from forked children: they must be whole mapped pages",
                       pages.size(), static_cast<void*>(pages.data())));
  }
  return {pages.data(), [size = pages.size()](void* start) { madvise(start, size, MADV_DOFORK); }};
}

}  // namespace verbsmith
