// Where a datagram goes.
#pragma once

#include "soft/engine/domain.hpp"
#include "soft/engine/routes.hpp"

namespace verbsmith::soft {

class AddressHandle {
 public:
  AddressHandle(Context& context, const Domain& domain, const ibv_ah_attr& address)
      : route_(resolve_route(context.device(), address)),
        domain_(domain.use(context)),
        quota_(context.device().claim(Device::Resource::ah)) {}

  [[nodiscard]] const Route& route() const noexcept { return route_; }
  [[nodiscard]] std::uint32_t protection() const noexcept { return domain_->protection(); }

 private:
  Route route_;
  DomainUse domain_;
  Quota quota_;
};

}  // namespace verbsmith::soft
