// Address handles.
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/soft.hpp"
#include "soft/strict/strict.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::soft {

ibv_ah* verbs::create_ah(ibv_pd* pd, ibv_ah_attr* address) {
  return pointer_result({"ibv_create_ah", pd}, [&]() -> ibv_ah* {
    const PdHandle& parent = PdHandle::of(pd);
    const ControlGuard guard;
    AddressHandle target(parent.owner->target, *parent.domain, *address);
    // Now, so that a send need not wait to learn who has joined.
    if (is_multicast(target.route().destination)) guard.runtime().follow_subscriptions();
    return new AhHandle{{pd->context, pd, guard.engine().new_handle()}, parent.owner, std::move(target)};
  });
}

int verbs::destroy_ah(ibv_ah* ah) {
  return errno_result(Call::teardown("ibv_destroy_ah", ah), [&] {
    const ControlGuard guard;
    if (strict::is_in_force()) strict::on_address_handle_destroyed(&static_cast<AhHandle*>(ah)->address);
    delete static_cast<AhHandle*>(ah);
  });
}

int verbs::init_ah_from_wc(ibv_context* context, std::uint8_t port, ibv_wc* completion, ibv_grh* header,
                           ibv_ah_attr* address) {
  return minus_one_result({"ibv_init_ah_from_wc", context}, [&] {
    *address = reply_address(ContextHandle::of(context).device, port, *completion, header);
  });
}

ibv_ah* verbs::create_ah_from_wc(ibv_pd* pd, ibv_wc* completion, ibv_grh* header, std::uint8_t port) {
  ibv_ah_attr address{};
  return init_ah_from_wc(pd->context, port, completion, header, &address) == 0 ? create_ah(pd, &address)
                                                                               : nullptr;
}

// No packet of a QP goes by a MAC address here, so the answer is the port's own: the one that its link-local
// GID stands for.
int verbs::resolve_eth_l2_from_gid(ibv_context* context, ibv_ah_attr* address, std::uint8_t* mac,
                                   std::uint16_t* vlan) {
  return -errno_result({"ibv_resolve_eth_l2_from_gid", context}, [&] {
    Device& device = ContextHandle::of(context).device;
    const ControlGuard guard;
    device.require(resolve_route(device, *address).ethernet, "MAC addresses on an InfiniBand port");
    const auto& gid = device.port(address->port_num).link_local_gid().raw;
    constexpr std::uint8_t locally_administered = 2;
    std::copy_n(&gid[8], 3, mac);
    std::copy_n(&gid[13], 3, mac + 3);
    mac[0] ^= locally_administered;
    if (vlan != nullptr) *vlan = 0xffff;
  });
}

}  // namespace verbsmith::soft
