#include "soft/engine/cm/qp_attributes.hpp"

#include <algorithm>

#include "soft/refusal.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr std::uint8_t max_retry_count = 7;

bool knows_peer(const Handshake& handshake) { return handshake.peer().qp_type != 0; }

// The reply settles both limits; until it is made, the request's stand.
std::uint8_t responder_resources(const Handshake& handshake) {
  return handshake.is_passive() && handshake.own().qp_type != 0 ? handshake.own().responder_resources
                                                                : handshake.peer().initiator_depth;
}

std::uint8_t initiator_depth(const Handshake& handshake) {
  return handshake.is_passive() && handshake.own().qp_type != 0 ? handshake.own().initiator_depth
                                                                : handshake.peer().responder_resources;
}

int init_attributes(const Handshake& handshake, const PathTerms& path, ibv_qp_type type,
                    ibv_qp_attr& attributes) {
  constexpr int common = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  attributes.port_num = path.address.port_num;
  if (type == IBV_QPT_UD) {
    attributes.qkey = RDMA_UDP_QKEY;
    return common | IBV_QP_QKEY;
  }
  if (knows_peer(handshake)) {
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (type != IBV_QPT_UC && responder_resources(handshake) > 0) {
      attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    }
  }
  return common | IBV_QP_ACCESS_FLAGS;
}

int receive_attributes(const Handshake& handshake, const PathTerms& path, ibv_qp_type type,
                       ibv_qp_attr& attributes) {
  constexpr int common = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  attributes.ah_attr = path.address;
  attributes.path_mtu = static_cast<ibv_mtu>(std::min(path.mtu, handshake.peer().mtu));
  attributes.dest_qp_num = handshake.peer().qp_num;
  attributes.rq_psn = handshake.peer().psn;
  if (type != IBV_QPT_RC && type != IBV_QPT_XRC_RECV) return common;
  attributes.max_dest_rd_atomic = responder_resources(handshake);
  // Zero stands for the longest wait, 655 ms, which is what the kernel sets.
  attributes.min_rnr_timer = 0;
  return common | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

int send_attributes(const Handshake& handshake, const PathTerms& path, ibv_qp_type type,
                    ibv_qp_attr& attributes) {
  constexpr int common = IBV_QP_STATE | IBV_QP_SQ_PSN;
  attributes.sq_psn = handshake.own().psn;
  if (type == IBV_QPT_UC || type == IBV_QPT_UD) return common;
  attributes.timeout = path.ack_timeout;
  if (type == IBV_QPT_XRC_RECV) return common | IBV_QP_TIMEOUT;
  attributes.retry_cnt = std::min(
      handshake.is_passive() ? handshake.peer().retry_count : handshake.own().retry_count, max_retry_count);
  attributes.rnr_retry = std::min(handshake.peer().rnr_retry_count, max_retry_count);
  attributes.max_rd_atomic = initiator_depth(handshake);
  return common | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
}

}  // namespace

int qp_attributes(const Handshake& handshake, const PathTerms& path, ibv_qp_type type,
                  ibv_qp_attr& attributes) {
  if (handshake.state() == State::finished && type != IBV_QPT_UD)
    refuse(EINVAL, "the connection or its request has ended");
  const ibv_qp_state state = attributes.qp_state;
  attributes = {.qp_state = state};
  if (state == IBV_QPS_INIT) return init_attributes(handshake, path, type, attributes);
  if (state != IBV_QPS_RTR && state != IBV_QPS_RTS) {
    refuse(EINVAL, "the connection manager has attributes for the states INIT, RTR and RTS only");
  }
  if (type != IBV_QPT_UD && !knows_peer(handshake)) {
    refuse(EINVAL, "the attributes for RTR and RTS are known only after the peer's request or response");
  }
  if (state == IBV_QPS_RTS) return send_attributes(handshake, path, type, attributes);
  return type == IBV_QPT_UD ? IBV_QP_STATE : receive_attributes(handshake, path, type, attributes);
}

}  // namespace verbsmith::soft::cm
