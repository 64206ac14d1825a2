// Remote access to part of a region, which can be granted and withdrawn on the data path.
#pragma once

#include <cstdint>

#include "verbsmith/enums.hpp"
#include "verbsmith/memory_region.hpp"

namespace verbsmith {

/// What a window opens. The region needs `Access::window_bind`.
struct WindowBinding {
  MemoryRegion region{};
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  Access access = Access::remote_read | Access::remote_write;

  /// Throws ERANGE unless it lies within the region.
  [[nodiscard]] ibv_mw_bind_info native() const;
};

/// Bind it with `QueuePair::post_bind`. It keeps alive the regions of its latest two bindings, since
/// the earlier one is in force until the later one completes.
class MemoryWindow : public Handle<MemoryWindow, ibv_mw> {
 public:
  using Handle::Handle;

  [[nodiscard]] ProtectionDomain pd() const;
  [[nodiscard]] WindowType type() const { return static_cast<WindowType>(checked()->type); }
  /// The key of the latest binding that the library posted.
  [[nodiscard]] std::uint32_t rkey() const { return checked()->rkey; }

  /// Records `region` as that of the latest binding. Only needed after binding by a raw work request.
  void keep_alive(const MemoryRegion& region) const;

 private:
  friend class QueuePair;

  /// Records a binding under `rkey`, and returns what the peer needs to use it.
  RemoteSlice bound(const WindowBinding& binding, std::uint32_t rkey) const;
};

}  // namespace verbsmith
