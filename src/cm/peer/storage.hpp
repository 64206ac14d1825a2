// Memory for large messages, where the first touch of a page costs more than filling it.
#pragma once

#include "verbsmith/cm/buffer.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith::detail {

/// An empty message with room for `size` bytes.
[[nodiscard]] Message message_with_room(std::size_t size);
/// Keeps the memory for the next message of about that size. The process keeps one at most.
void recycle(Message message);

/// A region for a peer to write to, at a random address. Other peers share the PD, and keys are easy to
/// guess.
[[nodiscard]] MemoryRegion allocate_unguessable(const ProtectionDomain& pd, std::size_t size);

}  // namespace verbsmith::detail
