// Modifying and querying QPs.
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

// Programs ask every QP, and go on without.
int refuse_enhanced_establishment(const char* call, ibv_qp* qp) {
  return errno_result({call, qp}, [&] {
    refuse_probe(EOPNOTSUPP, "{} does not support enhanced connection establishment",
                 QpHandle::of(qp).owner->device.name());
  });
}

int modify_rate_limit(ibv_qp* handle, ibv_qp_rate_limit_attr* wanted) {
  return errno_result({"ibv_modify_qp_rate_limit", handle}, [&] {
    refuse_unknown(wanted->comp_mask, 0, "comp_mask", EINVAL);
    const ControlGuard guard;
    QpHandle::target_of(handle).set_rate_limit(*wanted);
  });
}

}  // namespace

void offer_rate_limits(verbs_context& table) { table.modify_qp_rate_limit = modify_rate_limit; }

int verbs::modify_qp(ibv_qp* handle, ibv_qp_attr* wanted, int mask) {
  return errno_result({"ibv_modify_qp", handle}, [&] {
    const ControlGuard guard;
    Qp& qp = QpHandle::target_of(handle);
    qp.modify(*wanted, mask);
    handle->state = qp.state();
  });
}

int verbs::query_qp(ibv_qp* handle, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial) {
  return errno_result({"ibv_query_qp", handle}, [&] {
    const CallGuard guard;
    const Qp& qp = QpHandle::target_of(handle);
    *attributes = qp.query();
    if ((mask & IBV_QP_STATE) != 0) handle->state = qp.state();
    if (initial != nullptr) {
      *initial = {handle->qp_context, handle->send_cq, handle->recv_cq, handle->srq,
                  attributes->cap,    qp.type(),       qp.signals_all()};
    }
  });
}

// Only a write's last bytes are sure to land last, and the question is about all of them.
int verbs::query_qp_data_in_order(ibv_qp*, ibv_wr_opcode, std::uint32_t) { return 0; }

int verbs::query_ece(ibv_qp* qp, ibv_ece*) { return refuse_enhanced_establishment("ibv_query_ece", qp); }
int verbs::set_ece(ibv_qp* qp, ibv_ece*) { return refuse_enhanced_establishment("ibv_set_ece", qp); }

}  // namespace verbsmith::soft
