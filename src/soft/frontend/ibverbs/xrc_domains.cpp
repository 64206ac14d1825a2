// Opening and closing XRC domains.
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/runtime/xrc_domain_file.hpp"

namespace verbsmith::soft {

namespace {

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* attributes) {
  return pointer_result({"ibv_open_xrcd", context}, [&]() -> ibv_xrcd* {
    const Device& device = ContextHandle::of(context).device;
    device.require(device.has(IBV_DEVICE_XRC), "XRC");
    constexpr std::uint32_t fields = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
    refuse_unknown(attributes->comp_mask, fields, "comp_mask");
    if (attributes->comp_mask != fields) refuse(EINVAL, "comp_mask must have both the FD and the OFLAGS bit");
    const ControlGuard guard;
    const auto file = attributes->fd == -1
                          ? nullptr
                          : XrcDomainFile::open(guard.runtime(), device, attributes->fd, attributes->oflags);
    auto domain = file ? file->domain : std::make_shared<const XrcDomain>();
    return new XrcdHandle{{context}, {}, ContextHandle::of(context).share(), std::move(domain), file};
  });
}

int close_xrcd(ibv_xrcd* xrcd) {
  return errno_result(Call::teardown("ibv_close_xrcd", xrcd), [&] {
    const ControlGuard guard;
    XrcdHandle::of(xrcd).refuse_if_used("XRC domain");
    delete &XrcdHandle::of(xrcd);
  });
}

}  // namespace

void offer_xrc_domains(verbs_context& table) {
  table.open_xrcd = open_xrcd;
  table.close_xrcd = close_xrcd;
}

}  // namespace verbsmith::soft
