// The scope within which XRC receive queue pairs deliver to shared receive queues.
#pragma once

#include <cstdint>

#include "verbsmith/handle.hpp"

namespace verbsmith {

/// An XRC domain, which `Context::open_xrc_domain` gives.
/// Man: ibv_open_xrcd(3).
class XrcDomain : public Handle<XrcDomain, ibv_xrcd> {
 public:
  using Handle::Handle;

  /// The context that opened it.
  [[nodiscard]] Context context() const;

  /// A QP of type `xrc_recv`. It has no queues: each message goes to the SRQ that its sender names.
  /// Man: ibv_create_qp_ex(3).
  [[nodiscard]] QueuePair create_qp() const;
  /// Another reference to the `xrc_recv` QP of this domain that has that number.
  /// Man: ibv_open_qp(3).
  [[nodiscard]] QueuePair open_qp(std::uint32_t qp_num) const;
};

}  // namespace verbsmith
