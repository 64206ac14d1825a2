// Modifying and querying a QP.
#include "soft/engine/queue_pair.hpp"
#include "soft/engine/routes.hpp"
#include "soft/log.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::soft {
namespace {

void check_rate_limit(const Qp& qp, std::uint32_t rate) {
  const Device& device = qp.device();
  const ibv_packet_pacing_caps& pacing = device.features().packet_pacing_caps;
  device.require(ibv_is_qpt_supported(pacing.supported_qpts, qp.type()) != 0,
                 "rate limits on this type of QP");
  if (rate != 0 && (rate < pacing.qp_rate_limit_min || rate > pacing.qp_rate_limit_max)) {
    refuse(EINVAL, "rate_limit is {}, but must be 0, or {} to {} kbit/s", rate, pacing.qp_rate_limit_min,
           pacing.qp_rate_limit_max);
  }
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

}  // namespace

void Qp::check_modification(const ibv_qp_attr& wanted, int mask, ibv_qp_state to) const {
  refuse_if_orphaned();
  device().require(!scaling_.table, "modifying an RSS QP");
  if ((mask & IBV_QP_CUR_STATE) != 0 && wanted.cur_qp_state != state()) {
    refuse(EINVAL, "cur_qp_state is {}, but the QP is in {}", rules::qp_state_name(wanted.cur_qp_state),
           rules::qp_state_name(state()));
  }
  refuse_if(rules::qp_transition_problem(type_, state(), to, mask));
  if (state() == IBV_QPS_SQD && to == IBV_QPS_SQD && attributes_.sq_draining != 0) {
    refuse(EBUSY, "the send queue has not drained yet");
  }
  check_attributes(wanted, mask);
}

void Qp::check_attributes(const ibv_qp_attr& wanted, int mask) const {
  const Device& device = this->device();
  const Port& port = (mask & IBV_QP_PORT) != 0 ? device.port(wanted.port_num) : *port_;
  refuse_if(rules::qp_attribute_problem(wanted, mask, device.limits(), port.attributes()));
  // A NIC takes such an MTU, and then loses every full packet.
  if ((mask & IBV_QP_PATH_MTU) != 0 && wanted.path_mtu > port.attributes().active_mtu) {
    refuse(EINVAL, "path_mtu is {} bytes, over the port's active_mtu of {}",
           rules::mtu_bytes(wanted.path_mtu), rules::mtu_bytes(port.attributes().active_mtu));
  }
  device.require(type_ != IBV_QPT_RAW_PACKET || (mask & IBV_QP_PORT) == 0 || port.is_ethernet(),
                 "raw packet QPs on an InfiniBand port");
  device.require((mask & IBV_QP_ALT_PATH) == 0 &&
                     ((mask & IBV_QP_PATH_MIG_STATE) == 0 || wanted.path_mig_state == IBV_MIG_MIGRATED),
                 "alternate paths");
  if ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) != 0)
    device.check_responder_resources(*this, wanted.max_dest_rd_atomic);
  if ((mask & IBV_QP_RATE_LIMIT) != 0) check_rate_limit(*this, wanted.rate_limit);
}

void Qp::modify(const ibv_qp_attr& wanted, int mask) {
  // What has arrived came before this call, so it meets the old state.
  engine_.fabric().catch_up();
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : state();
  check_modification(wanted, mask, to);
  apply(wanted, mask, to);
}

void Qp::configure(const ibv_qp_attr& wanted, int mask) {
  engine_.fabric().catch_up();
  refuse_if_orphaned();
  check_attributes(wanted, mask);
  apply(wanted, mask, (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : state());
}

void Qp::apply(const ibv_qp_attr& wanted, int mask, ibv_qp_state to) {
  if (Checker* checker = engine_.checker()) checker->on_modify(*this, wanted, mask);
  const Route route = (mask & IBV_QP_AV) != 0 ? resolve_route(device(), wanted.ah_attr) : route_;
  // Now, so that the first post makes no system call, and a lack of descriptors is an error.
  if ((mask & IBV_QP_DEST_QPN) != 0) engine_.fabric().connect(wanted.dest_qp_num);
  copy_attributes(attributes_, wanted, mask);
  if ((mask & IBV_QP_PORT) != 0) port_ = &device().port(wanted.port_num);
  route_ = route;
  if ((mask & (IBV_QP_AV | IBV_QP_DEST_QPN)) != 0) aim_at_peer();
  enter(to, (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 && wanted.en_sqd_async_notify != 0);
  if (to != IBV_QPS_ERR) engine_.shared_qps().on_changed(*this, std::nullopt);
}

// The other copy has checked the transition. The values are checked again, since they come from outside.
void Qp::follow(const ibv_qp_attr& shared) {
  constexpr int from_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  constexpr int from_rtr = from_init | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_TIMEOUT | IBV_QP_SQ_PSN;
  const ibv_qp_state to = shared.qp_state;
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return enter(to, false);
  if (to != IBV_QPS_INIT && to != IBV_QPS_RTR && to != IBV_QPS_RTS && to != IBV_QPS_SQD) return;
  const int mask = to == IBV_QPS_INIT ? from_init : from_rtr;
  Port& port = device().port(shared.port_num);
  refuse_if(rules::qp_attribute_problem(shared, mask, device().limits(), port.attributes()));
  const Route route = to == IBV_QPS_INIT ? Route{} : resolve_route(device(), shared.ah_attr);
  if (state() == IBV_QPS_ERR || (to == IBV_QPS_INIT && is_receiving())) enter(IBV_QPS_RESET, false);
  const bool was_receiving = is_receiving();
  copy_attributes(attributes_, shared, mask);
  attributes_.qp_state = to;
  port_ = &port;
  route_ = route;
  if (!is_receiving()) return;
  aim_at_peer();
  if (!was_receiving) transport_->begin_receiving();
}

bool Qp::leads_to(std::uint32_t number) const noexcept {
  return !route_.is_dead && engine_.fabric().leads_to(route_, number);
}

void Qp::aim_at_peer() noexcept {
  const std::uint32_t peer = attributes_.dest_qp_num;
  next_hop_ = leads_to(peer) ? peer : no_qp;
  if (next_hop_ == peer || route_.is_dead) return;
  log_error("QP {:#x} will reach nobody: its peer {:#x} is not at {}", number_, peer,
            route_.ethernet ? "GID " + gid_text(route_.destination)
                            : support::format("LID {}", route_.destination_lid));
}

void Qp::aim_at_srq(std::uint32_t number) noexcept {
  if (engine_.router().path_to(number).has_peer() && leads_to(number)) {
    next_hop_ = number;
  } else {
    aim_at_peer();
  }
}

void Qp::enter(ibv_qp_state to, bool tell_when_drained) noexcept {
  if (to == IBV_QPS_RESET) {
    hand_in_counters();
    return reset();
  }
  if (to == IBV_QPS_ERR) return enter_error();
  const ibv_qp_state from = std::exchange(attributes_.qp_state, to);
  if (to == IBV_QPS_RTR) transport_->begin_receiving();
  if (to == IBV_QPS_RTS) {
    if (from == IBV_QPS_RTR || from == IBV_QPS_SQE) transport_->begin_sending();
    attributes_.sq_draining = 0;
    queue_transmit();
  }
  if (to == IBV_QPS_SQD && from == IBV_QPS_RTS) {
    attributes_.sq_draining = 1;
    attributes_.en_sqd_async_notify = tell_when_drained;
    check_drained();
  }
}

void Qp::end_draining() noexcept {
  attributes_.sq_draining = 0;
  if (attributes_.en_sqd_async_notify != 0) raise(IBV_EVENT_SQ_DRAINED);
}

void Qp::reset() noexcept {
  // First, while the state still says whether its requests could be carried out.
  if (send_check_) send_check_->on_cleared();
  if (QueueCheck* check = receives_.check()) check->on_cleared();
  attributes_.qp_state = IBV_QPS_RESET;
  transport_->halt();
  transmit_hook.unlink();
  ack_hook_.unlink();
  for (Cq* cq : {send_cq(), receive_cq(), srq_ ? srq_->cq() : nullptr}) {
    if (cq != nullptr && !is_dynamic_responder_) cq->purge(number_);
  }
  sends_.clear();
  receives_.clear();
  has_overrun_ = false;
  attributes_ = {.cap = attributes_.cap};
  port_ = &device().port(1);
  next_hop_ = no_qp;
  first_failure_ = IBV_WC_SUCCESS;
  error_event_.reset();
}

ibv_qp_attr Qp::query() const noexcept {
  engine_.fabric().catch_up();
  ibv_qp_attr attributes = attributes_;
  attributes.cur_qp_state = state();
  transport_->report(attributes);
  return attributes;
}

// The size of a typical packet is a hint for a NIC's scheduler. Here each frame is paced by its own.
void Qp::set_rate_limit(const ibv_qp_rate_limit_attr& wanted) {
  check_rate_limit(*this, wanted.rate_limit);
  if (wanted.rate_limit == 0 && (wanted.max_burst_sz != 0 || wanted.typical_pkt_sz != 0)) {
    refuse(EINVAL, "max_burst_sz and typical_pkt_sz need a rate_limit");
  }
  check_modification({.rate_limit = wanted.rate_limit}, IBV_QP_RATE_LIMIT, state());
  attributes_.rate_limit = wanted.rate_limit;
  max_burst_size_ = wanted.max_burst_sz;
  queue_transmit();
}

void Qp::attach_counter(CompletionCounter& counter, std::uint32_t work) {
  refuse_unknown(work, AttachedCounters::all_work, "op_mask");
  if (work == 0) refuse(EINVAL, "op_mask names no operation");
  refuse_if_orphaned();
  if (state() != IBV_QPS_RESET && state() != IBV_QPS_INIT) {
    refuse(EINVAL, "the QP is in {}, and this needs RESET or INIT", rules::qp_state_name(state()));
  }
  if (const std::uint32_t taken = counters_.attached() & work) {
    refuse(EBUSY, "the QP has a counter for the operations {:#x} already", taken);
  }
  counters_.attach(counter, work);
}

}  // namespace verbsmith::soft
