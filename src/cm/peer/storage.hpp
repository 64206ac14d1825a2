// Memory for large messages, where the first touch of a page costs more than filling it.
#pragma once

#include "verbsmith/cm/buffer.hpp"

namespace verbsmith::detail {

/// An empty message with room for `size` bytes.
[[nodiscard]] Message message_with_room(std::size_t size);
/// Keeps the memory for the next message of about that size. The process keeps one at most.
void recycle(Message message);

}  // namespace verbsmith::detail
