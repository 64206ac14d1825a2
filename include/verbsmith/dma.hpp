// Ordering and register writes, for programs that drive a device's queues themselves.
#pragma once

#include <cstdint>

namespace verbsmith {

/// The device sees earlier writes to memory before later ones. Put it between a request and its valid bit.
void to_device_barrier() noexcept;

/// Later reads and writes come after earlier reads. Put it between an entry's valid bit and its contents.
void from_device_barrier() noexcept;

/// Each stores `value` big-endian, in one access, with no barrier. Throws EINVAL if `address` is null or
/// not aligned to the value's size.
void write_register_be32(void* address, std::uint32_t value);
void write_register_be64(void* address, std::uint64_t value);

}  // namespace verbsmith
