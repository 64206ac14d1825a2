// ThreadSanitizer cannot see a NIC's DMA, and it does see a provider's locks. The device makes itself look
// the same.
#pragma once

#include "support/race_detector.hpp"

namespace verbsmith::soft::race_detector {

using namespace support::race_detector;  // NOLINT(google-build-using-namespace)

/// Hides a copy that a NIC would make by DMA. Without instrumentation, the engine's lock hides it already.
struct Dma : Hidden {
  Dma() noexcept : Hidden(is_instrumented) {}
};

}  // namespace verbsmith::soft::race_detector
