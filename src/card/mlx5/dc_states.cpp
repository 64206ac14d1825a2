#include "card/mlx5/dc_states.hpp"

namespace verbsmith::card::mlx5 {
namespace {

struct DcTransition {
  bool is_target;
  ibv_qp_state from;
  ibv_qp_state to;
  int needed;
  int optional;
};

constexpr DcTransition dc_transitions[] = {
    {false, IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT, 0},
    {false, IBV_QPS_INIT, IBV_QPS_INIT, 0, IBV_QP_PKEY_INDEX | IBV_QP_PORT},
    {false, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV},
    {false, IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_SQ_PSN,
     IBV_QP_MIN_RNR_TIMER},
    {false, IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_MIN_RNR_TIMER},
    {true, IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT, 0},
    {true, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU, 0},
};

}  // namespace

void check_dc_transition(const Qp& qp, const ibv_qp_attr& wanted, int mask) {
  const bool is_target = qp.dynamic().is_target;
  const char* kind = is_target ? "DCT" : "DCI";
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : qp.state();
  const bool is_stopping = to == IBV_QPS_RESET || (to == IBV_QPS_ERR && qp.state() != IBV_QPS_RESET);
  const auto* found = std::ranges::find_if(dc_transitions, [&](const DcTransition& each) {
    return each.is_target == is_target && each.from == qp.state() && each.to == to;
  });
  if (found == std::end(dc_transitions) && (is_target || !is_stopping))
    refuse(EINVAL, "a {} cannot go from {} to {}", kind, rules::qp_state_name(qp.state()),
           rules::qp_state_name(to));
  const int needed = IBV_QP_STATE | (is_stopping ? 0 : found->needed);
  const int allowed = needed | (is_stopping ? 0 : found->optional);
  if ((mask & needed) != needed || (mask & ~allowed) != 0) {
    refuse(EINVAL, "to move a {} to {}, the attribute mask needs {:#x} and may have {:#x}, but is {:#x}",
           kind, rules::qp_state_name(to), needed, allowed, mask);
  }
}

}  // namespace verbsmith::card::mlx5
