// What the kinds of registration share.
#pragma once

#include "soft/frontend/ibverbs/handles.hpp"

namespace verbsmith::soft {

/// Checks a range of this process's memory, and registers it. Takes the engine's lock.
ibv_mr* register_range(PdHandle& pd, void* address, std::size_t length, std::uint64_t iova, unsigned access,
                       DmaHints* hints = nullptr);

/// The same for part of a dma-buf.
ibv_mr* register_dma_buf(PdHandle& pd, int descriptor, std::uint64_t offset, std::size_t length,
                         std::uint64_t iova, unsigned access, DmaHints* hints = nullptr);

}  // namespace verbsmith::soft
