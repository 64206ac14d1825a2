// Hints on how a device should reach a region over PCIe (TLP processing hints).
#pragma once

#include <cstdint>
#include <optional>

#include "verbsmith/enums.hpp"
#include "verbsmith/handle.hpp"
#include "verbsmith/newer_verbs.hpp"

namespace verbsmith {

/// For `Context::create_dma_handle`. mlx5 needs `processing_hint`, and takes the other two only together.
/// Man: ibv_alloc_dmah(3).
struct DmaHandleOptions {
  /// The CPU whose cache the data is steered to.
  std::optional<std::uint32_t> cpu{};
  /// PCIe's PH field, 0 to 3.
  std::optional<std::uint8_t> processing_hint{};
  /// The kind of memory that the steering tag is chosen for.
  std::optional<MemoryType> memory_type{};
};

/// A set of PCIe hints, which `RegisterOptions::dma_handle` applies to a region.
/// Man: ibv_alloc_dmah(3).
class DmaHandle : public Handle<DmaHandle, ibv_dmah> {
 public:
  using Handle::Handle;

  /// The context that created it.
  [[nodiscard]] Context context() const;
};

}  // namespace verbsmith
