// Modifying and querying QPs.
#include "rules/rules.hpp"
#include "soft/device/queue_pair.hpp"
#include "soft/fault/call.hpp"
#include "soft/soft.hpp"
#include "soft/verbs/operations.hpp"

namespace verbsmith::soft {
namespace {

void check_rate_limit(const Qp& qp, std::uint32_t rate) {
  const Device& device = qp.owner->device;
  const ibv_packet_pacing_caps& pacing = device.profile.attributes.packet_pacing_caps;
  device.require(ibv_is_qpt_supported(pacing.supported_qpts, qp.type()) != 0,
                 "rate limits on this type of QP");
  if (rate != 0 && (rate < pacing.qp_rate_limit_min || rate > pacing.qp_rate_limit_max)) {
    refuse(EINVAL, "rate_limit is {}, but must be 0, or {} to {} kbit/s", rate, pacing.qp_rate_limit_min,
           pacing.qp_rate_limit_max);
  }
}

void check_modification(Qp& qp, const ibv_qp_attr& wanted, int mask, ibv_qp_state to) {
  Device& device = qp.owner->device;
  qp.refuse_if_inert();
  device.require(!qp.scaling.table, "modifying an RSS QP");
  if ((mask & IBV_QP_CUR_STATE) != 0 && wanted.cur_qp_state != qp.state()) {
    refuse(EINVAL, "cur_qp_state is {}, but the QP is in {}", rules::qp_state_name(wanted.cur_qp_state),
           rules::qp_state_name(qp.state()));
  }
  refuse_if(rules::qp_transition_fault(qp.type(), qp.state(), to, mask));
  if (qp.state() == IBV_QPS_SQD && to == IBV_QPS_SQD && qp.attributes.sq_draining != 0) {
    refuse(EBUSY, "the send queue has not drained yet");
  }
  const Port& port = (mask & IBV_QP_PORT) != 0 ? device.port(wanted.port_num) : qp.port();
  refuse_if(rules::qp_attribute_fault(wanted, mask, device.limits(), port.attributes));
  // A NIC takes such an MTU, and then loses every full packet.
  if ((mask & IBV_QP_PATH_MTU) != 0 && wanted.path_mtu > port.attributes.active_mtu) {
    refuse(EINVAL, "path_mtu is {} bytes, over the port's active_mtu of {}",
           rules::mtu_bytes(wanted.path_mtu), rules::mtu_bytes(port.attributes.active_mtu));
  }
  device.require(qp.type() != IBV_QPT_RAW_PACKET || (mask & IBV_QP_PORT) == 0 || port.is_ethernet(),
                 "raw packet QPs on an InfiniBand port");
  device.require((mask & IBV_QP_ALT_PATH) == 0 &&
                     ((mask & IBV_QP_PATH_MIG_STATE) == 0 || wanted.path_mig_state == IBV_MIG_MIGRATED),
                 "alternate paths");
  if ((mask & IBV_QP_RATE_LIMIT) != 0) check_rate_limit(qp, wanted.rate_limit);
  if ((mask & IBV_QP_AV) != 0) resolve_path(device, wanted.ah_attr);
}

// Wider values lose their upper bits, as they do on their way into a NIC.
void copy_attributes(ibv_qp_attr& to, const ibv_qp_attr& from, int mask) {
  const auto copy = [&]<typename Field>(int bit, Field ibv_qp_attr::* field, std::uint32_t bits = ~0U) {
    if ((mask & bit) != 0) to.*field = static_cast<Field>(from.*field & bits);
  };
  copy(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  copy(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  copy(IBV_QP_PORT, &ibv_qp_attr::port_num);
  copy(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  copy(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  copy(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout, 31);
  copy(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt, 7);
  copy(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry, 7);
  copy(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn, psn_mask);
  copy(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn, psn_mask);
  copy(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  copy(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  copy(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer, 31);
  copy(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num, multicast_qp);
  copy(IBV_QP_RATE_LIMIT, &ibv_qp_attr::rate_limit);
  if ((mask & IBV_QP_AV) != 0) to.ah_attr = from.ah_attr;
}

void enter(Node& node, Qp& qp, ibv_qp_state to, bool tell_when_drained) {
  if (to == IBV_QPS_RESET) return qp.reset();
  if (to == IBV_QPS_ERR) return qp.enter_error();
  const ibv_qp_state from = std::exchange(qp.attributes.qp_state, to);
  if (to == IBV_QPS_RTR) qp.transport->begin_receiving();
  if (to == IBV_QPS_RTS) {
    if (from == IBV_QPS_RTR || from == IBV_QPS_SQE) qp.transport->begin_sending();
    qp.attributes.sq_draining = 0;
    node.queue_transmit(qp);
  }
  if (to == IBV_QPS_SQD && from == IBV_QPS_RTS) {
    qp.attributes.sq_draining = 1;
    qp.attributes.en_sqd_async_notify = tell_when_drained;
    qp.check_drained();
  }
}

// Programs ask every QP, and go on without.
int refuse_enhanced_establishment(const char* call, ibv_qp* qp) {
  return errno_result({call, qp}, [&] {
    refuse_probe(EOPNOTSUPP, "{} does not support enhanced connection establishment",
                 Qp::of(qp).owner->device.profile.name);
  });
}

// The size of a typical packet is a hint for a NIC's scheduler. Here each frame is paced by its own.
int modify_rate_limit(ibv_qp* handle, ibv_qp_rate_limit_attr* wanted) {
  return errno_result({"ibv_modify_qp_rate_limit", handle}, [&] {
    refuse_unknown(wanted->comp_mask, 0, "comp_mask", EINVAL);
    const ControlTurn turn;
    Qp& qp = Qp::of(handle);
    check_rate_limit(qp, wanted->rate_limit);
    if (wanted->rate_limit == 0 && (wanted->max_burst_sz != 0 || wanted->typical_pkt_sz != 0)) {
      refuse(EINVAL, "max_burst_sz and typical_pkt_sz need a rate_limit");
    }
    check_modification(qp, {.rate_limit = wanted->rate_limit}, IBV_QP_RATE_LIMIT, qp.state());
    qp.attributes.rate_limit = wanted->rate_limit;
    qp.max_burst_size = wanted->max_burst_sz;
    turn.node.queue_transmit(qp);
  });
}

}  // namespace

void offer_rate_limits(verbs_context& table) { table.modify_qp_rate_limit = modify_rate_limit; }

int verbs::modify_qp(ibv_qp* handle, ibv_qp_attr* wanted, int mask) {
  return errno_result({"ibv_modify_qp", handle}, [&] {
    const ControlTurn turn;
    Qp& qp = Qp::of(handle);
    // What has arrived came before this call, so it meets the old state.
    turn.node.catch_up();
    const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? wanted->qp_state : qp.state();
    check_modification(qp, *wanted, mask, to);
    // Now, so that the first post makes no system call, and a lack of descriptors is an error.
    if ((mask & IBV_QP_DEST_QPN) != 0) turn.node.connect(wanted->dest_qp_num);
    copy_attributes(qp.attributes, *wanted, mask);
    enter(turn.node, qp, to, (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 && wanted->en_sqd_async_notify != 0);
    handle->state = to;
  });
}

int verbs::query_qp(ibv_qp* handle, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial) {
  return errno_result({"ibv_query_qp", handle}, [&] {
    const Turn turn;
    turn.node.catch_up();
    const Qp& qp = Qp::of(handle);
    *attributes = qp.attributes;
    attributes->cur_qp_state = qp.state();
    qp.transport->report(*attributes);
    if ((mask & IBV_QP_STATE) != 0) handle->state = qp.state();
    if (initial != nullptr) {
      *initial = {handle->qp_context, handle->send_cq, handle->recv_cq, handle->srq,
                  qp.attributes.cap,  qp.type(),       qp.signals_all};
    }
  });
}

// Only a write's last bytes are sure to land last, and the question is about all of them.
int verbs::query_qp_data_in_order(ibv_qp*, ibv_wr_opcode, std::uint32_t) { return 0; }

int verbs::query_ece(ibv_qp* qp, ibv_ece*) { return refuse_enhanced_establishment("ibv_query_ece", qp); }
int verbs::set_ece(ibv_qp* qp, ibv_ece*) { return refuse_enhanced_establishment("ibv_set_ece", qp); }

}  // namespace verbsmith::soft
