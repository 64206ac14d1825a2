// The QP, SRQ and completion queues that an id makes for the application, and their attributes.
#include "soft/frontend/rdmacm/queue_pairs.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "soft/engine/cm/qp_attributes.hpp"
#include "soft/frontend/rdmacm/manager.hpp"
#include "soft/frontend/rdmacm/multicast.hpp"
#include "soft/frontend/rdmacm/verbs_failure.hpp"
#include "soft/frontend/rdmacm/verbs_table.hpp"

namespace verbsmith::soft::cm {
namespace {

int attributes_for(const Id& id, ibv_qp_type type, ibv_qp_attr& attributes) {
  std::ignore = id.device();
  const PathTerms path{.address = id.path_to_peer(),
                       .mtu = id.path.mtu,
                       .ack_timeout = id.ack_timeout.value_or(id.path.packet_life_time + 1)};
  return qp_attributes(id.handshake, path, type, attributes);
}

void move_qp(const Id& id, ibv_qp_state state) {
  ibv_qp_attr attributes{.qp_state = state};
  const int mask = attributes_for(id, id.qp->qp_type, attributes);
  checked(libibverbs().modify_qp(id.qp, &attributes, mask));
}

void make_cq(Id& id, std::uint32_t size, ibv_comp_channel*& channel, ibv_cq*& cq) {
  if (cq != nullptr || size == 0) return;
  channel = checked(libibverbs().create_comp_channel(id.verbs));
  cq = checked(
      libibverbs().create_cq(id.verbs, static_cast<int>(size), static_cast<rdma_cm_id*>(&id), channel, 0));
}

void destroy_cq(ibv_comp_channel*& channel, ibv_cq*& cq) {
  if (cq != nullptr) libibverbs().destroy_cq(std::exchange(cq, nullptr));
  if (channel != nullptr) libibverbs().destroy_comp_channel(std::exchange(channel, nullptr));
}

void destroy_unused_cqs(rdma_cm_id& id) {
  if (id.qp != nullptr) return;
  destroy_cq(id.send_cq_channel, id.send_cq);
  const bool serves_srq = id.srq != nullptr && id.qp_type == IBV_QPT_XRC_RECV;
  if (!serves_srq) destroy_cq(id.recv_cq_channel, id.recv_cq);
}

ibv_xrcd* default_xrcd(Device& device) {
  if (device.default_xrcd == nullptr) {
    ibv_xrcd_init_attr attributes{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    device.default_xrcd = checked(ibv_open_xrcd(device.context, &attributes));
  }
  return device.default_xrcd;
}

/// Keeps the caller's choice of a domain, if `bit` announces one, or else takes `fallback()`.
template <typename Domain, typename Fallback>
void default_domain(Domain*& domain, std::uint32_t& mask, std::uint32_t bit, Fallback fallback) {
  if ((mask & bit) == 0 || domain == nullptr) domain = fallback();
  mask |= bit;
}

void require_own_context(const Id& id, const ibv_pd* pd) {
  if (pd->context != id.verbs) refuse(EINVAL, "the protection domain is not of the id's context");
}

void make_qp(Id& id, ibv_qp_init_attr_ex& attributes) {
  Device& device = id.device();
  if (attributes.qp_type == IBV_QPT_XRC_RECV) {
    default_domain(attributes.xrcd, attributes.comp_mask, IBV_QP_INIT_ATTR_XRCD,
                   [&] { return default_xrcd(device); });
  } else {
    default_domain(attributes.pd, attributes.comp_mask, IBV_QP_INIT_ATTR_PD, [&] { return id.pd; });
    require_own_context(id, attributes.pd);
    if (attributes.send_cq == nullptr) {
      make_cq(id, attributes.cap.max_send_wr, id.send_cq_channel, id.send_cq);
      attributes.send_cq = id.send_cq;
    }
    if (attributes.recv_cq == nullptr) {
      make_cq(id, attributes.cap.max_recv_wr, id.recv_cq_channel, id.recv_cq);
      attributes.recv_cq = id.recv_cq;
    }
    if (attributes.srq == nullptr) attributes.srq = id.srq;
  }
  id.qp = checked(verbs_get_ctx(id.verbs)->create_qp_ex(id.verbs, &attributes));
  move_qp(id, IBV_QPS_INIT);
  if (id.qp->qp_type == IBV_QPT_UD) make_qp_ready(id);
  if (id.qp->pd != nullptr) id.pd = id.qp->pd;
}

void make_srq(Id& id, ibv_srq_init_attr_ex& attributes) {
  Device& device = id.device();
  default_domain(attributes.pd, attributes.comp_mask, IBV_SRQ_INIT_ATTR_PD, [&] { return id.pd; });
  require_own_context(id, attributes.pd);
  if ((attributes.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0) {
    attributes.srq_type = id.qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC;
    attributes.comp_mask |= IBV_SRQ_INIT_ATTR_TYPE;
  }
  if (attributes.srq_type == IBV_SRQT_XRC) {
    default_domain(attributes.xrcd, attributes.comp_mask, IBV_SRQ_INIT_ATTR_XRCD,
                   [&] { return default_xrcd(device); });
    default_domain(attributes.cq, attributes.comp_mask, IBV_SRQ_INIT_ATTR_CQ, [&] {
      make_cq(id, attributes.attr.max_wr, id.recv_cq_channel, id.recv_cq);
      return id.recv_cq;
    });
  }
  // A provider leaves parts of a basic SRQ for libibverbs to fill in.
  if (attributes.srq_type == IBV_SRQT_BASIC &&
      attributes.comp_mask == (IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE)) {
    ibv_srq_init_attr basic{attributes.srq_context, attributes.attr};
    id.srq = checked(libibverbs().create_srq(attributes.pd, &basic));
    attributes.attr = basic.attr;
  } else {
    id.srq = checked(verbs_get_ctx(id.verbs)->create_srq_ex(id.verbs, &attributes));
  }
  id.pd = attributes.pd;
}

int refuse_null_attributes(const char* call) {
  errno_result(call, [] { refuse(EINVAL, "the attributes are null"); });
  return -1;
}

}  // namespace

void make_qp_ready(const Id& id) {
  // INIT once more, for the access rights that the peer's terms call for.
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) move_qp(id, state);
}

void fail_qp(const Id& id) {
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  if (id.qp != nullptr) libibverbs().modify_qp(id.qp, &attributes, IBV_QP_STATE);
}

// By its number: the application may manage the QP itself, or have destroyed it behind the id's back.
bool has_unseen_completions(const Id& id) {
  const LockGuard guard;
  if (guard.is_nested()) return false;
  guard.runtime().fabric().catch_up();
  const Qp* qp = guard.engine().qps().find(id.handshake.own().qp_num);
  const auto is_unseen = [](const Cq* cq) { return cq != nullptr && cq->has_unseen_completions(); };
  return qp != nullptr && (is_unseen(qp->send_cq()) || is_unseen(qp->receive_cq()));
}

int init_qp_attr(rdma_cm_id* handle, ibv_qp_attr* attributes, int* mask) {
  if (attributes == nullptr || mask == nullptr) return refuse_null_attributes("rdma_init_qp_attr");
  return with_id("rdma_init_qp_attr", handle,
                 [&](const Id& id) { *mask = attributes_for(id, id.qp_type, *attributes); });
}

int create_qp_ex(rdma_cm_id* handle, ibv_qp_init_attr_ex* attributes) {
  if (attributes == nullptr) return refuse_null_attributes("rdma_create_qp");
  return with_id("rdma_create_qp", handle, [&](Id& id) {
    if (id.qp != nullptr) refuse(EINVAL, "the id has a QP already");
    if (attributes->qp_type == 0) attributes->qp_type = id.qp_type;
    if (id.is_datagram() != (attributes->qp_type == IBV_QPT_UD)) {
      refuse(EINVAL, "the id's port space needs a {} QP", id.is_datagram() ? "UD" : "connected");
    }
    const ibv_qp_init_attr_ex asked = *attributes;
    try {
      make_qp(id, *attributes);
    } catch (...) {
      if (id.qp != nullptr) libibverbs().destroy_qp(std::exchange(id.qp, nullptr));
      destroy_unused_cqs(id);
      *attributes = asked;
      throw;
    }
  });
}

int create_qp(rdma_cm_id* handle, ibv_pd* pd, ibv_qp_init_attr* attributes) {
  if (attributes == nullptr) return refuse_null_attributes("rdma_create_qp");
  // The extended attributes begin with the plain ones.
  constexpr std::size_t common_size = offsetof(ibv_qp_init_attr_ex, comp_mask);
  ibv_qp_init_attr_ex extended{.pd = pd};
  std::memcpy(&extended, attributes, common_size);
  if (attributes->qp_type != IBV_QPT_XRC_RECV) extended.comp_mask = IBV_QP_INIT_ATTR_PD;
  const int result = create_qp_ex(handle, &extended);
  std::memcpy(attributes, &extended, common_size);
  return result;
}

// Destroying a queue waits for its events to be acknowledged, so the lock covers only the hand-over.
void destroy_qp(rdma_cm_id* handle) {
  if (handle == nullptr || Runtime::is_interrupted()) return;
  ibv_qp* qp = nullptr;
  {
    const Manager::Lock lock;
    for (Membership& membership : static_cast<Id*>(handle)->memberships)
      detach_from_group(*handle, membership);
    qp = std::exchange(handle->qp, nullptr);
  }
  if (qp != nullptr) libibverbs().destroy_qp(qp);
  destroy_unused_cqs(*handle);
}

int create_srq_ex(rdma_cm_id* handle, ibv_srq_init_attr_ex* attributes) {
  if (attributes == nullptr) return refuse_null_attributes("rdma_create_srq");
  return with_id("rdma_create_srq", handle, [&](Id& id) {
    if (id.srq != nullptr) refuse(EINVAL, "the id has an SRQ already");
    try {
      make_srq(id, *attributes);
    } catch (...) {
      destroy_unused_cqs(id);
      throw;
    }
  });
}

int create_srq(rdma_cm_id* handle, ibv_pd* pd, ibv_srq_init_attr* attributes) {
  if (attributes == nullptr) return refuse_null_attributes("rdma_create_srq");
  ibv_srq_init_attr_ex extended{attributes->srq_context, attributes->attr, IBV_SRQ_INIT_ATTR_PD};
  extended.pd = pd;
  const int result = create_srq_ex(handle, &extended);
  attributes->attr = extended.attr;
  return result;
}

void destroy_srq(rdma_cm_id* handle) {
  if (handle == nullptr || handle->srq == nullptr) return;
  libibverbs().destroy_srq(std::exchange(handle->srq, nullptr));
  destroy_unused_cqs(*handle);
}

}  // namespace verbsmith::soft::cm
