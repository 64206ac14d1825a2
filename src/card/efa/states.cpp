#include "card/efa/states.hpp"

#include "soft/engine/queue_pair.hpp"

namespace verbsmith::card::efa {
namespace {

/// What the engine's reliable transport needs, and an EFA device settles by itself.
int add_transport_attributes(ibv_qp_attr& attributes, const Qp& qp) noexcept {
  constexpr std::uint8_t about_67_ms = 14;
  constexpr std::uint8_t about_1_ms = 13;
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  attributes.path_mtu = qp.port().attributes().active_mtu;
  attributes.timeout = about_67_ms;
  attributes.retry_cnt = 7;
  attributes.min_rnr_timer = about_1_ms;
  return IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MTU | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_MIN_RNR_TIMER;
}

}  // namespace

void modify_efa_qp(Qp& qp, const ibv_qp_attr& wanted, int mask) {
  constexpr int known = IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY | IBV_QP_PKEY_INDEX |
                        IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY;
  refuse_unknown(static_cast<unsigned>(mask), known, "on an EFA QP the attributes");
  if (qp.type() == IBV_QPT_UD) return qp.modify(wanted, mask);

  const ibv_qp_state from = qp.state();
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : from;
  if ((mask & IBV_QP_CUR_STATE) != 0 && wanted.cur_qp_state != from) {
    refuse(EINVAL, "cur_qp_state is {}, but the QP is in {}", rules::qp_state_name(wanted.cur_qp_state),
           rules::qp_state_name(from));
  }
  const int only_for_srd = from == IBV_QPS_RTR && to == IBV_QPS_RTS ? IBV_QP_RNR_RETRY : 0;
  if (const auto problem = rules::qp_transition_problem(IBV_QPT_UD, from, to, mask & ~only_for_srd))
    refuse(EINVAL, "SRD follows the rules of UD: {}", *problem);
  ibv_qp_attr attributes = wanted;
  if (to == IBV_QPS_INIT) mask |= add_transport_attributes(attributes, qp);
  qp.configure(attributes, mask);
  qp.set_dynamic_key(qp.attributes().qkey);
}

ibv_qp_attr query_efa_qp(const Qp& qp) noexcept {
  const ibv_qp_attr all = qp.query();
  return {.qp_state = all.qp_state,
          .cur_qp_state = all.cur_qp_state,
          .qkey = all.qkey,
          .sq_psn = all.sq_psn,
          .sq_draining = all.sq_draining,
          .port_num = 1,
          .rnr_retry = all.rnr_retry};
}

}  // namespace verbsmith::card::efa
