// Touching the application's memory where it may not be there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace verbsmith::soft {

/// Refuses with EFAULT a range that is not all mapped, or not writable though `writable` asks.
void check_mapped(std::uintptr_t address, std::size_t length, bool writable);

/// Faults the range in; false if that fails.
bool prefetch(std::uintptr_t address, std::size_t length, bool writable) noexcept;

/// Copies by way of the kernel, so that a fault on either side gives false and not a signal.
bool copy_without_fault(std::byte* to, const std::byte* from, std::size_t length) noexcept;

/// Part of a dma-buf, or of a memfd that stands in for one, in a mapping of the device's own.
struct DmaBufPages {
  std::shared_ptr<void> start;  ///< of the part. The mapping goes with the last copy.
  bool is_memfd = false;
};

/// Refuses any other descriptor, a part that exceeds it, and a dma-buf that cannot be mapped.
DmaBufPages map_dma_buf(int descriptor, std::uint64_t offset, std::size_t length, bool writable);

}  // namespace verbsmith::soft
