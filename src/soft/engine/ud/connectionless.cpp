#include "soft/engine/ud/connectionless.hpp"

namespace verbsmith::soft {

void Connectionless::transmit() noexcept {
  while (!qp_.sends().empty() && (qp_.state() == IBV_QPS_RTS || (begun_ && qp_.state() == IBV_QPS_SQD))) {
    SendRequest& request = qp_.sends().front();
    std::optional<ibv_wc_status> status = request.status;
    if (request.is_local()) {
      begun_ = true;
      if (status == IBV_WC_SUCCESS) status = qp_.local_work()->execute(request.id);
    } else if (!std::exchange(begun_, true) && status == IBV_WC_SUCCESS) {
      receivers_.clear();
      served_ = 0;
      const int error = errno_result([&] {
        status = begin(request);
        if (qp_.port().is_down()) receivers_.clear();
        // A packet that nobody wants still has its keys checked, and shows in a capture.
        if (receivers_.empty()) receivers_.push_back(no_qp);
      });
      if (error != 0) status = IBV_WC_LOC_QP_OP_ERR;
    }
    if (status == IBV_WC_SUCCESS && !request.is_local()) status = send(request);
    // A QP that sends to itself can fail as the receiver, which has flushed the request.
    if (!status || !std::exchange(begun_, false)) return;
    if (status == IBV_WC_SUCCESS) {
      qp_.complete_send(*status);
    } else {
      qp_.fail_send(*status);
    }
    qp_.check_drained();
  }
}

void Connectionless::add_receiver(std::uint32_t qp_number, bool is_multicast) {
  const bool blocks_own = qp_.has_create_flag(IBV_QP_CREATE_BLOCK_SELF_MCAST_LB);
  if (is_multicast && blocks_own && qp_number == qp_.number()) return;
  if (std::ranges::count(receivers_, qp_number) == 0) receivers_.push_back(qp_number);
}

}  // namespace verbsmith::soft
