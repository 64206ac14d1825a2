// The responder's sequencing and answers. Carrying requests out is in responder_execute.cpp.
#include "soft/transport/responder.hpp"

#include "rules/rules.hpp"
#include "soft/device/diagnosis.hpp"
#include "soft/link/outlet.hpp"
#include "soft/log.hpp"

namespace verbsmith::soft {

void Responder::begin() noexcept {
  expected_psn_ = qp_.attributes.rq_psn;
  received_ = 0;
  established_ = refused_ = false;
  responses_.forget_atomics();
}

void Responder::halt() noexcept {
  waiter_hook.unlink();
  ready_to_tell_ = false;
  inbound_.abandon(qp_);
  if (is_refusing()) return;
  responses_.clear();
  answer_.reset();
}

void Responder::receive_any(const Packet& packet) noexcept {
  const Header& header = packet.header;
  if (!established_) [[unlikely]] {
    established_ = true;
    if (qp_.state() == IBV_QPS_RTR) qp_.raise(IBV_EVENT_COMM_EST);
  }
  if (!is_in_sequence(packet)) return;

  if (is_forced_not_ready(header)) return refuse_request(Answer::not_ready);
  const Answer outcome = is_well_formed(header) ? execute(packet) : Answer::invalid_request;
  if (outcome != Answer::acknowledged) [[unlikely]] {
    log_refusal(header, outcome);
    if (outcome < Answer::invalid_request) return refuse_request(outcome);
    count_remote(header, false);
    fail_consumed_receive(header, outcome);
    return refuse_request(outcome, is_access_violation(header));
  }

  const bool has_response = asks_for_data(header.operation);
  const std::uint32_t covered = has_response ? header.total - header.offset : header.length;
  expected_psn_ = (expected_psn_ + psn_count(covered, header.mtu)) & psn_mask;
  refused_ = ready_to_tell_ = false;
  operation_ = header.operation;
  total_ = header.total;
  received_ = header.offset + covered == header.total ? 0 : header.offset + covered;
  if (received_ == 0) count_remote(header, true);
  // A refusal that has not gone out yet is out of date now.
  if (answer_) answer_ = Answer::acknowledged;
  if (has_response) {
    send_responses();
  } else if (received_ == 0 && service_ != Service::unreliable) {
    acknowledge_message(header);
  }
}

bool Responder::is_in_sequence(const Packet& packet) noexcept {
  const Header& header = packet.header;
  if (service_ == Service::unreliable) {
    // Nothing is sent again, so each first packet starts afresh.
    if (header.offset != 0) return received_ != 0 && header.psn == expected_psn_;
    expected_psn_ = header.psn & psn_mask;
    received_ = 0;
    return true;
  }
  const std::uint32_t ahead = psn_distance(expected_psn_, header.psn);
  if (ahead == 0) return true;
  if (ahead >= psn_window) {
    repeat(header);
  } else if (!std::exchange(refused_, true)) {
    log_error("QP {:#x} expects PSN {:#x}, and QP {:#x} sent {:#x}", qp_.number(), expected_psn_,
              header.source, header.psn);
    set_answer(Answer::out_of_sequence);
  }
  return false;
}

bool Responder::is_well_formed(const Header& header) const noexcept {
  if (header.mtu < IBV_MTU_256 || header.mtu > IBV_MTU_4096 || header.offset != received_) return false;
  if (received_ != 0 && (header.operation != operation_ || header.total != total_)) return false;
  // With different MTUs the two ends cut a message differently, which hardware notices by the lengths.
  const unsigned smaller_mtu = std::min<unsigned>(header.mtu, qp_.attributes.path_mtu);
  if (header.mtu != qp_.attributes.path_mtu && psn_count(header.total, smaller_mtu) > 1) return false;
  if (header.operation != Operation::send && header.operation != Operation::write) {
    return service_ != Service::unreliable;
  }
  const std::uint32_t rest = header.total - header.offset;
  return header.length == rest ||
         (header.length < rest && header.length != 0 && header.length % max_fragment == 0);
}

bool Responder::is_forced_not_ready(const Header& header) const noexcept {
  Disturbance* disturbance = Node::get().disturbance();
  if (disturbance == nullptr) return false;
  const bool needs_receive =
      header.operation == Operation::send
          ? header.offset == 0
          : (header.flags & Header::with_immediate) != 0 && header.offset + header.length == header.total;
  return needs_receive && disturbance->forces_not_ready(header);
}

void Responder::log_refusal(const Header& header, Answer answer) const noexcept {
  const std::uint32_t own = qp_.number();
  if (answer == Answer::not_ready && service_ == Service::unreliable) {
    return log_error("QP {:#x} dropped a message of QP {:#x}: no receive is posted", own, header.source);
  }
  // A receive that failed has had its line.
  if (answer < Answer::invalid_request || qp_.state() == IBV_QPS_ERR) return;
  const auto target = target_of(header);
  if (!is_well_formed(header)) {
    log_error("QP {:#x} refused a malformed request of QP {:#x}; its own path MTU is {}, the sender's {}",
              own, header.source, rules::mtu_bytes(qp_.attributes.path_mtu), 1U << mtu_shift(header.mtu & 7));
  } else if (!target) {
    log_error("QP {:#x} refused a request of QP {:#x}: its XRC domain has no SRQ {:#x}", own, header.source,
              header.srq);
  } else {
    log_remote_access(qp_, header, target->protection);
  }
}

// The requester has not heard of this request, though it was carried out.
void Responder::repeat(const Header& header) noexcept {
  if (header.operation == Operation::send || header.operation == Operation::write ||
      header.operation == Operation::atomic_write) {
    answer_wanted_ = true;
    if (!answer_) set_answer(Answer::acknowledged);
    return;
  }
  responses_.drop_from(header.psn);
  if (header.operation != Operation::read) {
    responses_.repeat_atomic(header.psn);
  } else if (const auto target = target_of(header); target && header.offset <= header.total) {
    if (execute_read(header, *target) == Answer::access_error) {
      expected_psn_ = header.psn;
      return refuse_request(Answer::access_error);
    }
  }
  send_responses();
}

void Responder::count_remote(const Header& header, bool succeeded) const noexcept {
  using Work = AttachedCounters::Work;
  if (header.operation == Operation::read) qp_.counters.count(Work::remote_read, succeeded, header.total);
  if (header.operation == Operation::write || header.operation == Operation::atomic_write) {
    qp_.counters.count(Work::remote_write, succeeded, header.total);
  }
}

// The specification counts a misaligned atomic, one read or atomic too many, and a write of a wrong length as
// access violations at the responder, though the requester is told of an invalid request.
bool Responder::is_access_violation(const Header& header) const noexcept {
  switch (header.operation) {
    case Operation::send: return false;
    case Operation::write:
    case Operation::atomic_write: return allows(IBV_ACCESS_REMOTE_WRITE);
    case Operation::read: return allows(IBV_ACCESS_REMOTE_READ);
    default:
      return allows(IBV_ACCESS_REMOTE_ATOMIC) && qp_.owner->device.limits().atomic_cap != IBV_ATOMIC_NONE;
  }
}

// A request that consumes a receive reports its failure there. On a wire, a write says that it has immediate
// data only in its last packet, so a longer one with a bad key fails before it has consumed any.
void Responder::fail_consumed_receive(const Header& header, Answer answer) noexcept {
  const auto target = target_of(header);
  if (service_ == Service::unreliable || qp_.state() == IBV_QPS_ERR || !target) return;
  const bool is_short_write = answer == Answer::access_error &&
                              (header.flags & Header::with_immediate) != 0 &&
                              psn_count(header.total, header.mtu) == 1;
  const bool consumes = header.operation == Operation::send || is_short_write;
  if (!inbound_.is_claimed() && !(consumes && inbound_.claim(qp_, target->srq))) return;
  inbound_.fail(qp_, answer == Answer::access_error ? IBV_WC_LOC_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR);
  set_answer(answer);
  qp_.enter_error();
}

void Responder::refuse_request(Answer answer, bool is_access_violation) noexcept {
  if (service_ == Service::unreliable) {
    received_ = 0;
    return;
  }
  refused_ = true;
  set_answer(answer);
  if (answer < Answer::invalid_request || qp_.state() == IBV_QPS_ERR) return;
  qp_.raise(answer == Answer::access_error || is_access_violation ? IBV_EVENT_QP_ACCESS_ERR
                                                                  : IBV_EVENT_QP_REQ_ERR);
  qp_.enter_error();
}

// The application hears of this failure by the completion, so there is no event.
Answer Responder::fail_receive(const Header& header, ibv_wc_status status, Answer answer) noexcept {
  log_failed_receive(qp_, inbound_.receive(), header.total);
  inbound_.fail(qp_, status);
  if (service_ != Service::unreliable) set_answer(answer);
  qp_.enter_error();
  return answer;
}

Answer Responder::wait_for_receive(const Target& target) noexcept {
  if (service_ != Service::unreliable) {
    waiter_hook.unlink();
    (target.srq != nullptr ? target.srq->queue : qp_.receives).waiters.push_back(waiter_hook);
  }
  return Answer::not_ready;
}

void Responder::receive_posted() noexcept {
  if (!refused_) return;
  ready_to_tell_ = true;
  Node::get().queue_answer(qp_);
}

void Responder::send_responses() noexcept {
  if (const auto failed_psn = responses_.transmit()) {
    expected_psn_ = *failed_psn;
    refuse_request(Answer::access_error);
  } else if (responses_.empty() && (answer_ || ready_to_tell_)) {
    Node::get().queue_answer(qp_);
  }
}

void Responder::answer() noexcept {
  // An answer speaks for all requests before it, so it must not overtake their responses.
  if (!responses_.empty()) return;
  // With faults about, `ready` could be lost.
  const bool will_tell = (waiter_hook.linked() || ready_to_tell_) && Node::get().disturbance() == nullptr;
  const auto tell = [&](Answer answer) {
    const Header header{.operation = Operation::answer,
                        .service = service_,
                        .flags = will_tell ? Header::will_tell : std::uint8_t{0},
                        .destination = qp_.attributes.dest_qp_num,
                        .psn = expected_psn_,
                        .immediate = qp_.attributes.min_rnr_timer,
                        .key = static_cast<std::uint32_t>(answer),
                        .source = qp_.number()};
    Outlet outlet(Node::get(), header.destination);
    const bool wanted = std::exchange(answer_wanted_, false);
    answer == Answer::acknowledged ? outlet.acknowledge(header, wanted) : outlet.post(header);
  };
  if (const auto answer = std::exchange(answer_, std::nullopt)) tell(*answer);
  if (std::exchange(ready_to_tell_, false)) tell(Answer::ready);
}

}  // namespace verbsmith::soft
