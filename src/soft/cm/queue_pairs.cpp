// The QP, SRQ and completion queues that an id makes for the application, and their attributes.
#include "soft/cm/queue_pairs.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "soft/cm/manager.hpp"
#include "soft/cm/multicast.hpp"
#include "soft/cm/verbs_failure.hpp"
#include "soft/device/queue_pair.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr std::uint8_t max_retry_count = 7;

bool knows_peer(const Id& id) { return id.peer.qp_type != 0; }

// The reply settles both limits; until it is made, the request's stand.
std::uint8_t responder_resources(const Id& id) {
  return id.passive && id.own.qp_type != 0 ? id.own.responder_resources : id.peer.initiator_depth;
}

std::uint8_t initiator_depth(const Id& id) {
  return id.passive && id.own.qp_type != 0 ? id.own.initiator_depth : id.peer.responder_resources;
}

int init_attributes(const Id& id, ibv_qp_type type, ibv_qp_attr& attributes) {
  constexpr int common = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  attributes.port_num = id.port_num;
  if (type == IBV_QPT_UD) {
    attributes.qkey = RDMA_UDP_QKEY;
    return common | IBV_QP_QKEY;
  }
  if (knows_peer(id)) {
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (type != IBV_QPT_UC && responder_resources(id) > 0) {
      attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    }
  }
  return common | IBV_QP_ACCESS_FLAGS;
}

int receive_attributes(const Id& id, ibv_qp_type type, ibv_qp_attr& attributes) {
  constexpr int common = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  attributes.ah_attr = id.path_to_peer();
  attributes.path_mtu = static_cast<ibv_mtu>(std::min(id.path.mtu, id.peer.mtu));
  attributes.dest_qp_num = id.peer.qp_num;
  attributes.rq_psn = id.peer.psn;
  if (type != IBV_QPT_RC && type != IBV_QPT_XRC_RECV) return common;
  attributes.max_dest_rd_atomic = responder_resources(id);
  // Zero stands for the longest wait, 655 ms, which is what the kernel sets.
  attributes.min_rnr_timer = 0;
  return common | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

int send_attributes(const Id& id, ibv_qp_type type, ibv_qp_attr& attributes) {
  constexpr int common = IBV_QP_STATE | IBV_QP_SQ_PSN;
  attributes.sq_psn = id.own.psn;
  if (type == IBV_QPT_UC || type == IBV_QPT_UD) return common;
  attributes.timeout = id.ack_timeout.value_or(id.path.packet_life_time + 1);
  if (type == IBV_QPT_XRC_RECV) return common | IBV_QP_TIMEOUT;
  attributes.retry_cnt = std::min(id.passive ? id.peer.retry_count : id.own.retry_count, max_retry_count);
  attributes.rnr_retry = std::min(id.peer.rnr_retry_count, max_retry_count);
  attributes.max_rd_atomic = initiator_depth(id);
  return common | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
}

/// Fills in what takes a QP to `attributes.qp_state`, and returns the mask.
int attributes_for(const Id& id, ibv_qp_type type, ibv_qp_attr& attributes) {
  std::ignore = id.device();
  if (id.state == State::finished && type != IBV_QPT_UD)
    refuse(EINVAL, "the connection or its request has ended");
  const ibv_qp_state state = attributes.qp_state;
  attributes = {.qp_state = state};
  if (state == IBV_QPS_INIT) return init_attributes(id, type, attributes);
  if (state != IBV_QPS_RTR && state != IBV_QPS_RTS) {
    refuse(EINVAL, "the connection manager has attributes for the states INIT, RTR and RTS only");
  }
  if (type != IBV_QPT_UD && !knows_peer(id)) {
    refuse(EINVAL, "the attributes for RTR and RTS are known only after the peer's request or response");
  }
  if (state == IBV_QPS_RTS) return send_attributes(id, type, attributes);
  return type == IBV_QPT_UD ? IBV_QP_STATE : receive_attributes(id, type, attributes);
}

void move_qp(const Id& id, ibv_qp_state state) {
  ibv_qp_attr attributes{.qp_state = state};
  const int mask = attributes_for(id, id.qp->qp_type, attributes);
  checked(verbs::modify_qp(id.qp, &attributes, mask));
}

void make_cq(Id& id, std::uint32_t size, ibv_comp_channel*& channel, ibv_cq*& cq) {
  if (cq != nullptr || size == 0) return;
  channel = checked(verbs::create_comp_channel(id.verbs));
  cq = checked(verbs::create_cq(id.verbs, static_cast<int>(size), static_cast<rdma_cm_id*>(&id), channel, 0));
}

void destroy_cq(ibv_comp_channel*& channel, ibv_cq*& cq) {
  if (cq != nullptr) verbs::destroy_cq(std::exchange(cq, nullptr));
  if (channel != nullptr) verbs::destroy_comp_channel(std::exchange(channel, nullptr));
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
  id.srq = checked(verbs_get_ctx(id.verbs)->create_srq_ex(id.verbs, &attributes));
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
  if (id.qp != nullptr) verbs::modify_qp(id.qp, &attributes, IBV_QP_STATE);
}

// By its number: the application may manage the QP itself, or have destroyed it behind the id's back.
bool has_unseen_completions(const Id& id) {
  const Turn turn;
  turn.node.catch_up();
  const auto* qp = static_cast<const Qp*>(turn.node.endpoints().find(id.own.qp_num));
  const auto is_unseen = [](const Cq* cq) { return cq != nullptr && cq->was_found_empty && cq->size() != 0; };
  return qp != nullptr && (is_unseen(qp->send_cq.get()) || is_unseen(qp->receive_cq.get()));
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
      if (id.qp != nullptr) verbs::destroy_qp(std::exchange(id.qp, nullptr));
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
  if (handle == nullptr || Node::is_interrupted()) return;
  ibv_qp* qp = nullptr;
  {
    const Manager::Lock lock;
    for (Membership& membership : static_cast<Id*>(handle)->memberships)
      detach_from_group(*handle, membership);
    qp = std::exchange(handle->qp, nullptr);
  }
  if (qp != nullptr) verbs::destroy_qp(qp);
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
  verbs::destroy_srq(std::exchange(handle->srq, nullptr));
  destroy_unused_cqs(*handle);
}

}  // namespace verbsmith::soft::cm
