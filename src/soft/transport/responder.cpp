// The responder's sequencing and answers. Carrying requests out is in responder_execute.cpp.
#include "soft/transport/responder.hpp"

#include "soft/link/outlet.hpp"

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
  // A refusal still goes out, behind the responses to the requests before it.
  if (answer_ >= Answer::invalid_request && qp_.state() == IBV_QPS_ERR) return;
  responses_.clear();
  answer_.reset();
}

void Responder::receive(const Packet& packet) noexcept {
  const Header& header = packet.header;
  if (!established_) [[unlikely]] {
    established_ = true;
    if (qp_.state() == IBV_QPS_RTR) qp_.raise(IBV_EVENT_COMM_EST);
  }
  if (!is_in_sequence(packet)) return;

  const Answer outcome = is_well_formed(header) ? execute(packet) : Answer::invalid_request;
  if (outcome != Answer::acknowledged) [[unlikely]] {
    return refuse_request(outcome);
  }

  const bool is_read = header.operation == Operation::read;
  const bool has_response =
      is_read || header.operation == Operation::compare_swap || header.operation == Operation::fetch_add;
  const std::uint32_t covered = has_response ? header.total - header.offset : header.length;
  expected_psn_ = (expected_psn_ + psn_count(covered, header.mtu)) & psn_mask;
  refused_ = ready_to_tell_ = false;
  operation_ = header.operation;
  total_ = header.total;
  received_ = header.offset + covered == header.total ? 0 : header.offset + covered;
  // A refusal that has not gone out yet is out of date now.
  if (answer_) answer_ = Answer::acknowledged;
  if (has_response) {
    send_responses();
  } else if (received_ == 0 && service_ != Service::unreliable) {
    answer_wanted_ |= (header.flags & Header::wants_answer) != 0;
    set_answer(Answer::acknowledged);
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

void Responder::refuse_request(Answer answer) noexcept {
  if (service_ == Service::unreliable) {
    received_ = 0;
    return;
  }
  refused_ = true;
  set_answer(answer);
  if (answer < Answer::invalid_request || qp_.state() == IBV_QPS_ERR) return;
  qp_.raise(answer == Answer::access_error ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
  qp_.enter_error();
}

// The application hears of this failure by the completion, so there is no event.
Answer Responder::fail_receive(ibv_wc_status status, Answer answer) noexcept {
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

void Responder::set_answer(Answer answer) noexcept {
  answer_ = answer;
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
  const auto tell = [this](Answer answer) {
    const Header header{.operation = Operation::answer,
                        .service = service_,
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
