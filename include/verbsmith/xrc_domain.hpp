// The scope within which XRC receive queue pairs deliver to shared receive queues.
#pragma once

#include <cstdint>

#include "verbsmith/handle.hpp"

namespace verbsmith {

class XrcDomain : public Handle<XrcDomain, ibv_xrcd> {
 public:
  using Handle::Handle;

  [[nodiscard]] Context context() const;

  /// A QP of type `xrc_recv`. It has no queues: each message goes to the SRQ that its sender names.
  [[nodiscard]] QueuePair create_qp() const;
  /// Another reference to such a QP of this domain.
  [[nodiscard]] QueuePair open_qp(std::uint32_t qp_num) const;
};

}  // namespace verbsmith
