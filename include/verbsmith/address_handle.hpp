// The route that a datagram takes.
#pragma once

#include <cstdint>

#include "verbsmith/address.hpp"
#include "verbsmith/handle.hpp"

namespace verbsmith {

/// Where a datagram goes. It does not keep the address handle alive, which must outlive the request.
struct Destination {
  ibv_ah* route{};
  std::uint32_t qp_num{};
  std::uint32_t qkey{};
};

class AddressHandle : public Handle<AddressHandle, ibv_ah> {
 public:
  using Handle::Handle;

  [[nodiscard]] ProtectionDomain pd() const;

  /// The queue pair `qp_num` at the end of this route.
  [[nodiscard]] Destination to(std::uint32_t qp_num, std::uint32_t qkey = default_qkey) const& {
    return {checked(), qp_num, qkey};
  }
  void to(std::uint32_t, std::uint32_t = 0) const&& = delete;
};

}  // namespace verbsmith
