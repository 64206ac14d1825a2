// Remote access to part of a region, which can be granted and withdrawn on the data path.
#pragma once

#include <cstdint>

#include "verbsmith/enums.hpp"
#include "verbsmith/memory_region.hpp"

namespace verbsmith {

/// What a window opens. The region needs `Access::window_bind`.
/// Threads: any.
/// Man: ibv_bind_mw(3).
struct WindowBinding {
  MemoryRegion region{};                                       ///< in the window's PD
  std::uint64_t offset = 0;                                    ///< of the window's first byte in the region
  std::uint64_t size = 0;                                      ///< in bytes
  Access access = Access::remote_read | Access::remote_write;  ///< what the peer may do

  /// In rdma-core's form.
  /// Throws: ERANGE unless it lies within the region. EBADF if the region is empty.
  [[nodiscard]] ibv_mw_bind_info native() const;
};

/// A memory window, which `ProtectionDomain::create_window` makes and `QueuePair::post_bind` binds. It keeps
/// alive the regions of its latest two bindings, since the earlier one is in force until the later one
/// completes.
/// Threads: any, but one at a time while it is being bound.
/// Man: ibv_alloc_mw(3).
class MemoryWindow : public Handle<MemoryWindow, ibv_mw> {
 public:
  using Handle::Handle;

  /// The PD that it was created in.
  [[nodiscard]] ProtectionDomain pd() const;
  /// The type that it was created with.
  [[nodiscard]] WindowType type() const { return static_cast<WindowType>(checked()->type); }
  /// The key of the latest binding by `QueuePair::post_bind` or `Batch::bind`.
  [[nodiscard]] std::uint32_t rkey() const { return checked()->rkey; }

  /// Records `region` as that of the latest binding. Only needed after binding by a raw work request or a
  /// RequestBuilder.
  /// Threads: one, while no other uses the window.
  void keep_alive(const MemoryRegion& region) const;

 private:
  friend class QueuePair;

  /// Records a binding under `rkey`, and returns what the peer needs to use it.
  RemoteSlice bound(const WindowBinding& binding, std::uint32_t rkey) const;
};

}  // namespace verbsmith
