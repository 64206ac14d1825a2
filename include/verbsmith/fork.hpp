// Registered memory across fork(), on kernels that do not copy pinned pages for the child (before 5.12).
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace verbsmith {

/// Where `fork_status()` is `disabled`, leaves `pages` out of forked children while the result lives, and
/// elsewhere does nothing. Without it, a write after a fork moves the parent off the pages that the device
/// uses. They must begin a page, share none with other data, and outlive the result.
/// Throws: the errno of madvise if they are not whole mapped pages.
/// Threads: any.
/// Man: ibv_is_fork_initialized(3).
[[nodiscard]] std::shared_ptr<void> keep_from_children(std::span<std::byte> pages);

}  // namespace verbsmith
