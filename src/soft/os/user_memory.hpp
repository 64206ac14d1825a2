// Touching the application's memory where it may not be there.
#pragma once

#include <cstddef>
#include <cstdint>

namespace verbsmith::soft {

/// Refuses with EFAULT a range that is not all mapped, or not writable though `writable` asks.
void check_mapped(std::uintptr_t address, std::size_t length, bool writable);

/// Faults the range in; false if that fails.
bool prefetch(std::uintptr_t address, std::size_t length, bool writable) noexcept;

/// Copies by way of the kernel, so that a fault on either side gives false and not a signal.
bool copy_without_fault(std::byte* to, const std::byte* from, std::size_t length) noexcept;

}  // namespace verbsmith::soft
