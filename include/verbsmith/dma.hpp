// Ordering and register writes, for programs that drive a device's queues themselves.
// Threads: any.
// Man: none.
#pragma once

#include <cstdint>

namespace verbsmith {

/// The device sees earlier writes to memory before later ones. Put it between a request and its valid bit.
void to_device_barrier() noexcept;

/// Later reads and writes come after earlier reads. Put it between an entry's valid bit and its contents.
void from_device_barrier() noexcept;

/// Stores 32 bits big-endian, in one access, with no barrier.
/// Throws: EINVAL if `address` is null or not aligned to 4 bytes.
void write_register_be32(void* address, std::uint32_t value);
/// Stores 64 bits big-endian, in one access, with no barrier.
/// Throws: EINVAL if `address` is null or not aligned to 8 bytes.
void write_register_be64(void* address, std::uint64_t value);

}  // namespace verbsmith
