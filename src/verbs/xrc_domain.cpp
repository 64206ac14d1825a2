#include "verbsmith/xrc_domain.hpp"

#include <fcntl.h>

#include "verbs/qp_resource.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/queue_pair.hpp"

namespace verbsmith {

using namespace detail;

XrcDomain Context::open_xrc_domain() const { return open_xrc_domain(-1); }

XrcDomain Context::open_xrc_domain(int file) const {
  return open_xrc_domain(
      {.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = file, .oflags = O_CREAT});
}

XrcDomain Context::open_xrc_domain(ibv_xrcd_init_attr attributes) const {
  return XrcDomain::adopt(check(ibv_open_xrcd(live(*this), &attributes), native(), "open an XRC domain"),
                          {*this});
}

QueuePair Context::open_qp(ibv_qp_open_attr attributes, Parents parents) const {
  if (attributes.xrcd == nullptr) throw Error(EINVAL, "opening a QP needs its XRC domain");
  ibv_qp* qp = check(ibv_open_qp(live(*this), &attributes), native(), "open an XRC QP");
  QueuePair opened = QueuePair::adopt(qp, with(std::move(parents), *this));
  Internals::state<QpResource>(opened).is_opened = true;
  return opened;
}

Context XrcDomain::context() const { return parent_of<Context>(*this, live(*this)->context); }

QueuePair XrcDomain::create_qp() const {
  ibv_qp_init_attr_ex attributes{
      .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = live(*this)};
  return context().create_qp(attributes, {*this});
}

QueuePair XrcDomain::open_qp(std::uint32_t qp_num) const {
  return context().open_qp({.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
                            .qp_num = qp_num,
                            .xrcd = native(),
                            .qp_type = IBV_QPT_XRC_RECV},
                           {*this});
}

}  // namespace verbsmith
