// Hints on how a device should reach a region over PCIe (TLP processing hints).
#pragma once

#include <cstdint>
#include <optional>

#include "verbsmith/enums.hpp"
#include "verbsmith/handle.hpp"
#include "verbsmith/newer_verbs.hpp"

namespace verbsmith {

/// mlx5 needs `processing_hint`, and takes the other two only together.
struct DmaHandleOptions {
  /// The CPU whose cache the data is steered to.
  std::optional<std::uint32_t> cpu{};
  /// PCIe's PH field, 0 to 3.
  std::optional<std::uint8_t> processing_hint{};
  std::optional<MemoryType> memory_type{};
};

/// `RegisterOptions::dma_handle` applies it to a region.
class DmaHandle : public Handle<DmaHandle, ibv_dmah> {
 public:
  using Handle::Handle;

  [[nodiscard]] Context context() const;
};

}  // namespace verbsmith
