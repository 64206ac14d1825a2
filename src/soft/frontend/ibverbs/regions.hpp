// What the kinds of registration share.
#pragma once

#include "soft/frontend/ibverbs/handles.hpp"

namespace verbsmith::soft {

/// Checks a range of this process's memory, and registers it. Takes the engine's lock.
ibv_mr* register_range(PdHandle& pd, void* address, std::size_t length, std::uint64_t iova, unsigned access,
                       DmaHints* hints = nullptr);

[[noreturn]] void refuse_dma_buf(const Device& device, int descriptor);

}  // namespace verbsmith::soft
