#include "soft/device/queue_pair.hpp"
#include "rules/rules.hpp"
#include "soft/device/diagnosis.hpp"
#include "soft/log.hpp"

namespace verbsmith::soft {
namespace {

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode) noexcept {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ: return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return IBV_WC_FETCH_ADD;
    case IBV_WR_LOCAL_INV: return IBV_WC_LOCAL_INV;
    case IBV_WR_BIND_MW: return IBV_WC_BIND_MW;
    case IBV_WR_TSO: return IBV_WC_TSO;
    case IBV_WR_ATOMIC_WRITE: return IBV_WC_ATOMIC_WRITE;
    default: return IBV_WC_SEND;
  }
}

void count_send(const AttachedCounters& counters, const SendRequest& request, bool succeeded) noexcept {
  using Work = AttachedCounters::Work;
  if (request.is_local() || request.is_atomic()) return;
  const Operation operation = request.operation();
  const Work one_sided = operation == Operation::read ? Work::read : Work::write;
  counters.count(operation == Operation::send ? Work::send : one_sided, succeeded, request.length);
}

}  // namespace

void Qp::refuse_if_inert() const {
  if (is_inert()) refuse(EINVAL, "the QP was inherited through fork, or its context is closed");
}

void Qp::complete_send(ibv_wc_status status) noexcept {
  const SendRequest& request = sends.at(sends.completed++);
  if (request.origin != SendRequest::Origin::application) [[unlikely]] {
    return complete_rendezvous(request, status);
  }
  if (counters.any()) [[unlikely]] {
    count_send(counters, request, status == IBV_WC_SUCCESS);
  }
  ++sends.unreported;
  if (status == IBV_WC_SUCCESS && !request.has(IBV_SEND_SIGNALED)) return;
  complete(*send_cq, {.plain = {.wr_id = request.id,
                                .status = status,
                                .opcode = completion_opcode(request.opcode),
                                .byte_len = request.length,
                                .qp_num = number()},
                      .slots_in_use = &sends.slots_in_use,
                      .slots = std::exchange(sends.unreported, 0)});
}

void Qp::complete_rendezvous(const SendRequest& request, ibv_wc_status status) noexcept {
  --sends.device_slots_in_use;
  if (request.origin != SendRequest::Origin::rendezvous_read) {
    // A rendezvous that found no slots waits like a message that found no receive.
    if (ReceiveWaiter* waiter = srq->queue.waiters.pop_front()) waiter->receive_posted();
    return;
  }
  complete(*srq->cq, {.plain = {.wr_id = request.id,
                                .status = status,
                                .opcode = IBV_WC_TM_RECV,
                                .byte_len = request.length,
                                .qp_num = number(),
                                .wc_flags = status == IBV_WC_SUCCESS ? unsigned{IBV_WC_TM_DATA_VALID} : 0}});
}

void Qp::log_unready(const Header& header) const noexcept {
  if (!is_request(header.operation)) return;
  log_error("QP {:#x} dropped a message of QP {:#x}: it is in {}", number(), header.source,
            rules::qp_state_name(state()));
}

void Qp::fail_send(ibv_wc_status status) noexcept {
  log_failed_send(*this, sends.front(), status);
  complete_send(status);
  if (is_reliable()) return enter_error();
  attributes.qp_state = IBV_QPS_SQE;
  flush();
}

void Qp::flush() noexcept {
  while (!sends.empty()) complete_send(IBV_WC_WR_FLUSH_ERR);
  if (state() != IBV_QPS_ERR) return;
  for (Receive receive; receives.take(receive);) {
    complete_receive(*receive_cq, receive.completion(IBV_WC_WR_FLUSH_ERR, number()));
  }
}

void Qp::enter_error() noexcept {
  if (state() == IBV_QPS_ERR) return;
  attributes.qp_state = IBV_QPS_ERR;
  attributes.sq_draining = 0;
  transport->halt();
  flush();
  if (srq) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

void Qp::purge_completions() noexcept {
  for (Cq* cq : {send_cq.get(), receive_cq.get(), srq ? srq->cq.get() : nullptr}) {
    if (cq != nullptr) cq->purge(number());
  }
}

void Qp::reset() noexcept {
  attributes.qp_state = IBV_QPS_RESET;
  transport->halt();
  transmit_hook.unlink();
  answer_hook.unlink();
  purge_completions();
  sends.clear();
  receives.clear();
  has_overrun_ = false;
  attributes = {.cap = attributes.cap};
}

void Qp::retire() noexcept {
  Node& node = Node::get();
  if (!is_inert()) {
    for (const auto id : subscriptions) node.unsubscribe(id);
  }
  node.endpoints().remove(number(), *this);
  reset();
}

void Qp::check_drained() noexcept {
  if (attributes.sq_draining == 0 || transport->is_sending()) return;
  attributes.sq_draining = 0;
  if (attributes.en_sqd_async_notify != 0) raise(IBV_EVENT_SQ_DRAINED);
}

void Qp::raise(ibv_event_type event) noexcept {
  for (QpHandle* handle : handles) {
    handle->owner->events.push(*handle, {.element = {.qp = &handle->qp_base}, .event_type = event});
  }
}

// The QP fails later, in `transmit`: whoever is completing its requests is still working on its queues.
void Qp::note_overrun() noexcept {
  if (!is_receiving()) return;
  has_overrun_ = true;
  transmit_hook.unlink();
  Node::get().queue_transmit(*this);
}

void Qp::transmit() noexcept {
  if (has_overrun_) [[unlikely]] {
    has_overrun_ = false;
    if (is_receiving()) raise(IBV_EVENT_QP_FATAL);
    enter_error();
  }
  transport->transmit();
}

}  // namespace verbsmith::soft
