// The route that a datagram takes.
#pragma once

#include <cstdint>

#include "verbsmith/address.hpp"
#include "verbsmith/handle.hpp"

namespace verbsmith {

/// Where a datagram goes. It does not keep the address handle alive, which must outlive the request.
struct Destination {
  ibv_ah* route{};         ///< from `AddressHandle::native`
  std::uint32_t qp_num{};  ///< the receiving QP, or `multicast_qp_num`
  std::uint32_t qkey{};    ///< must equal the receiving QP's
};

/// The route from a local port to a remote one, for UD sends. `ProtectionDomain::create_address_handle` makes
/// it.
/// Man: ibv_create_ah(3).
class AddressHandle : public Handle<AddressHandle, ibv_ah> {
 public:
  using Handle::Handle;

  /// The PD that it was created in.
  [[nodiscard]] ProtectionDomain pd() const;

  /// The queue pair `qp_num` at the end of this route. The handle must outlive each request that uses the
  /// result.
  [[nodiscard]] Destination to(std::uint32_t qp_num, std::uint32_t qkey = default_qkey) const& {
    return {checked(), qp_num, qkey};
  }
  void to(std::uint32_t, std::uint32_t = 0) const&& = delete;
};

}  // namespace verbsmith
