#include "verbsmith/address_handle.hpp"

#include <cstring>

#include "verbs/explain.hpp"
#include "verbs/resource.hpp"
#include "verbsmith/completion.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith {

using namespace detail;

ibv_ah_attr Context::route_to(const Gid& gid, std::uint16_t lid, const Source& source) const {
  constexpr std::uint8_t hop_limit = 64;
  const ibv_port_attr port = query_port(source.port);
  ibv_ah_attr route{.dlid = lid, .port_num = source.port};
  // Within an InfiniBand subnet the LID is enough.
  if (port.link_layer != IBV_LINK_LAYER_ETHERNET && (port.flags & IBV_QPF_GRH_REQUIRED) == 0 &&
      !gid.is_multicast() && !source.gid_index && lid != 0) {
    return route;
  }
  route.is_global = 1;
  route.grh.dgid = gid.native();
  route.grh.sgid_index = source.gid_index ? *source.gid_index : pick_gid(source.port, gid).index;
  route.grh.hop_limit = hop_limit;
  return route;
}

ibv_ah_attr Context::route_back(const Completion& received, std::span<const std::byte> grh,
                                std::uint8_t port) const {
  ibv_grh header{};
  if (has(received.flags(), CompletionFlags::grh)) {
    if (grh.size() < grh_size) {
      throw Error(EINVAL,
                  format("a global route header has {} bytes, but only {} were given", grh_size, grh.size()));
    }
    std::memcpy(&header, grh.data(), grh_size);
  }
  ibv_wc entry = received.native();
  ibv_ah_attr route{};
  errno = EINVAL;  // libibverbs leaves it alone when it cannot read the header
  check(verbs().init_ah_from_wc(live(*this), port, &entry, &header, &route), native(),
        "find the route back to a datagram's sender");
  return route;
}

AddressHandle ProtectionDomain::create_address_handle(const QpAddress& peer, const Source& source) const {
  return create_address_handle(context().route_to(peer.gid, peer.lid, source));
}

AddressHandle ProtectionDomain::create_address_handle(ibv_ah_attr route) const {
  if (ibv_ah* handle = verbs().create_ah(live(*this), &route)) return AddressHandle::adopt(handle, {*this});
  throw Failure(see_errno).explained(native()->context, "create an address handle",
                                     [&] { return route_problem(context(), route); });
}

ProtectionDomain AddressHandle::pd() const { return parent_of<ProtectionDomain>(*this, live(*this)->pd); }

}  // namespace verbsmith
