// The responder's sequencing, ACKs and NAKs. Carrying requests out is in responder_execute.cpp.
#include "soft/engine/rc/responder.hpp"

#include "rules/rules.hpp"
#include "soft/engine/diagnosis.hpp"
#include "soft/log.hpp"

namespace verbsmith::soft {

using OpcodeKind = rules::Opcode::Kind;

void Responder::begin() noexcept {
  expected_psn_ = qp_.attributes().rq_psn;
  received_ = 0;
  established_ = has_sent_nak_ = false;
  fast_path_ = FastPath::none;
  resumed_psn_.reset();
  responses_.forget_atomics();
}

void Responder::halt() noexcept {
  waiter_hook.unlink();
  has_receive_to_announce_ = false;
  inbound_.abandon(qp_);
  if (is_refusing()) return;
  responses_.clear();
  reply_.reset();
}

void Responder::receive_general(const Packet& packet) noexcept {
  const Header& header = packet.header;
  if (!established_) [[unlikely]] {
    const bool names_version = service_ == Service::reliable || service_ == Service::unreliable;
    if (names_version && (header.srq == Header::over_roce_v1) != qp_.speaks_roce_v1()) {
      return log_error(
          "QP {:#x} dropped a message of QP {:#x}: the GID of one is RoCE v1, and the other's v2",
          qp_.number(), header.source);
    }
    established_ = true;
    if (service_ == Service::reliable && !qp_.counters().any() && qp_.engine().has_fast_paths())
      fast_path_ = qp_.engine().checker() != nullptr ? FastPath::checked : FastPath::plain;
    if (qp_.state() == IBV_QPS_RTR) qp_.raise(IBV_EVENT_COMM_EST);
  }
  // When the packet is sent again, the PSNs have gone on from it.
  if (header.has(Header::resumes) && service_ == Service::xrc && resumed_psn_ != header.psn) [[unlikely]] {
    resumed_psn_ = header.psn;
    expected_psn_ = header.psn & psn_mask;
    received_ = 0;
    has_sent_nak_ = false;
  }
  if (overlaps_received(header)) [[unlikely]] {
    const std::uint32_t known = received_ - header.offset;
    Header rest = header;
    rest.flags &= ~Header::resumes;
    rest.psn = expected_psn_;
    rest.offset = received_;
    rest.length -= known;
    return receive_general({rest, packet.payload.subspan(known), packet.remote});
  }
  if (!is_in_sequence(packet)) return;

  if (is_rnr_nak_forced(header)) return refuse_request(Syndrome::rnr_nak);
  const Syndrome outcome = is_well_formed(header) ? execute(packet) : Syndrome::invalid_request;
  if (outcome != Syndrome::ack) [[unlikely]] {
    log_refusal(header, outcome);
    if (!is_fatal(outcome)) return refuse_request(outcome);
    count_remote(header, false);
    fail_consumed_receive(header, outcome);
    return refuse_request(outcome, is_access_violation(header));
  }

  const bool has_response = request_info(header.type).has_response();
  const std::uint32_t covered = has_response ? header.total - header.offset : header.length;
  expected_psn_ = (expected_psn_ + psn_count(covered, header.mtu)) & psn_mask;
  qp_.traffic().count_received(psn_count(header.length, header.mtu), has_response ? 0 : header.length);
  qp_.engine().note_traffic();
  const bool follows_nak = std::exchange(has_sent_nak_, false);
  has_receive_to_announce_ = false;
  type_ = header.type;
  total_ = header.total;
  received_ = header.offset + covered == header.total ? 0 : header.offset + covered;
  if (received_ == 0) count_remote(header, true);
  // A NAK that has not gone out yet is out of date now.
  if (reply_) reply_ = Syndrome::ack;
  if (has_response) {
    send_responses();
  } else if (follows_nak) {
    // The requester may be holding the rest back until it hears that this packet was taken.
    ack_requested_ = true;
    queue_reply(Syndrome::ack);
  } else if (received_ == 0 && service_ != Service::unreliable) {
    acknowledge_message(header);
  }
}

// A retry may cut a message differently, so that a packet begins with bytes that have come and goes on with
// new ones.
bool Responder::overlaps_received(const Header& header) const noexcept {
  const std::uint32_t known = received_ - header.offset;
  return header.offset < received_ && known < header.length && is_reliable(service_) &&
         psn_distance(header.psn, expected_psn_) == psn_count(known, qp_.attributes().path_mtu);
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
    on_duplicate(packet);
  } else if (!std::exchange(has_sent_nak_, true)) {
    log_error("QP {:#x} expects PSN {:#x}, and QP {:#x} sent {:#x}", qp_.number(), expected_psn_,
              header.source, header.psn);
    ++qp_.traffic().sequence_naks_sent;
    queue_reply(Syndrome::sequence_error);
  }
  return false;
}

bool Responder::is_well_formed(const Header& header) const noexcept {
  if (header.mtu < IBV_MTU_256 || header.mtu > IBV_MTU_4096 || header.offset != received_) return false;
  if (received_ != 0 && (header.type != type_ || header.total != total_)) return false;
  // With different MTUs the two ends cut a message differently, which hardware notices by the lengths.
  const unsigned smaller_mtu = std::min<unsigned>(header.mtu, qp_.attributes().path_mtu);
  if (header.mtu != qp_.attributes().path_mtu && psn_count(header.total, smaller_mtu) > 1) return false;
  if (!request_info(header.type).is_message()) {
    return service_ != Service::unreliable;
  }
  const std::uint32_t rest = header.total - header.offset;
  return header.length == rest ||
         (header.length < rest && header.length != 0 && header.length % max_fragment == 0);
}

bool Responder::is_rnr_nak_forced(const Header& header) const noexcept {
  FaultInjector* faults = qp_.engine().faults();
  if (faults == nullptr) return false;
  const bool needs_receive =
      header.type == PacketType::send
          ? header.offset == 0
          : header.has(Header::with_immediate) && header.offset + header.length == header.total;
  return needs_receive && faults->forces_rnr_nak(qp_);
}

void Responder::log_refusal(const Header& header, Syndrome syndrome) const noexcept {
  const std::uint32_t own = qp_.number();
  if (syndrome == Syndrome::rnr_nak && service_ == Service::unreliable) {
    return log_error("QP {:#x} dropped a message of QP {:#x}: no receive is posted", own, header.source);
  }
  // A receive that failed has been logged already.
  if (!is_fatal(syndrome) || qp_.state() == IBV_QPS_ERR) return;
  const auto target = target_of(header);
  if (!is_well_formed(header)) {
    log_error("QP {:#x} refused a malformed request of QP {:#x}; its own path MTU is {}, the sender's {}",
              own, header.source, rules::mtu_bytes(qp_.attributes().path_mtu),
              1U << mtu_shift(header.mtu & 7));
  } else if (!target) {
    log_error("QP {:#x} refused a request of QP {:#x}: its XRC domain has no SRQ {:#x}", own, header.source,
              header.srq);
  } else {
    log_remote_access(qp_, header, target->memory);
  }
}

// The requester has not heard of this request, though it was carried out.
void Responder::on_duplicate(const Packet& packet) noexcept {
  const Header& header = packet.header;
  const PacketType response = request_info(header.type).response;
  ++qp_.traffic().duplicate_requests;
  if (response == PacketType::none) {
    ack_requested_ = true;
    if (!reply_) queue_reply(Syndrome::ack);
    return;
  }
  responses_.drop_from(header.psn);
  if (response == PacketType::atomic_response) {
    responses_.repeat_atomic(header.psn);
  } else if (header.offset <= header.total && execute(packet) == Syndrome::access_error) {
    expected_psn_ = header.psn;
    return refuse_request(Syndrome::access_error);
  }
  responses_.mark_repeat(header.psn);
  send_responses();
}

void Responder::count_remote(const Header& header, bool succeeded) const noexcept {
  using Work = AttachedCounters::Work;
  const OpcodeKind kind = request_info(header.type).kind;
  if (kind == OpcodeKind::read) qp_.counters().count(Work::remote_read, succeeded, header.total);
  if (kind == OpcodeKind::write) qp_.counters().count(Work::remote_write, succeeded, header.total);
}

// The specification counts a misaligned atomic, one read or atomic too many, and a write of a wrong length as
// access violations at the responder, though the requester is told of an invalid request.
bool Responder::is_access_violation(const Header& header) const noexcept {
  const rules::Opcode& request = request_info(header.type);
  return allows(request.right.flag) &&
         (request.kind != OpcodeKind::atomic || qp_.device().limits().atomic_cap != IBV_ATOMIC_NONE);
}

// A request that consumes a receive reports its failure there. On a wire, a write says that it has immediate
// data only in its last packet, so a longer one with a bad key fails before it has consumed any.
void Responder::fail_consumed_receive(const Header& header, Syndrome syndrome) noexcept {
  const auto target = target_of(header);
  if (service_ == Service::unreliable || qp_.state() == IBV_QPS_ERR || !target) return;
  const bool is_short_write = syndrome == Syndrome::access_error && header.has(Header::with_immediate) &&
                              psn_count(header.total, header.mtu) == 1;
  const bool consumes = header.type == PacketType::send || is_short_write;
  if (!inbound_.is_claimed() && !(consumes && inbound_.claim(qp_, target->srq))) return;
  inbound_.fail(qp_, syndrome == Syndrome::access_error ? IBV_WC_LOC_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR);
  queue_reply(syndrome);
  qp_.enter_error();
}

void Responder::refuse_request(Syndrome syndrome, bool is_access_violation) noexcept {
  if (service_ == Service::unreliable) {
    received_ = 0;
    return;
  }
  has_sent_nak_ = true;
  if (syndrome == Syndrome::rnr_nak) ++qp_.traffic().rnr_naks_sent;
  queue_reply(syndrome);
  if (!is_fatal(syndrome) || qp_.state() == IBV_QPS_ERR) return;
  ++qp_.traffic().responder_errors;
  qp_.raise(syndrome == Syndrome::access_error || is_access_violation ? IBV_EVENT_QP_ACCESS_ERR
                                                                      : IBV_EVENT_QP_REQ_ERR);
  qp_.enter_error();
}

// The application hears of this failure by the completion, so there is no event.
Syndrome Responder::fail_receive(const Header& header, ibv_wc_status status, Syndrome syndrome) noexcept {
  log_failed_receive(qp_, inbound_.receive(), header.total);
  inbound_.fail(qp_, status);
  if (service_ != Service::unreliable) queue_reply(syndrome);
  qp_.enter_error();
  return syndrome;
}

Syndrome Responder::wait_for_receive(const Target& target) noexcept {
  if (service_ != Service::unreliable) {
    (target.srq != nullptr ? target.srq->queue() : qp_.receives()).add_waiter(*this);
  }
  return Syndrome::rnr_nak;
}

void Responder::receive_posted() noexcept {
  if (!has_sent_nak_) return;
  has_receive_to_announce_ = true;
  qp_.queue_ack();
}

void Responder::send_responses() noexcept {
  if (const auto failed_psn = responses_.transmit()) {
    expected_psn_ = *failed_psn;
    refuse_request(Syndrome::access_error);
  } else if (responses_.empty() && (reply_ || has_receive_to_announce_)) {
    qp_.queue_ack();
  }
}

void Responder::acknowledge() noexcept {
  // An ACK speaks for all requests before it, so it must not overtake their responses.
  if (!responses_.empty()) return;
  // An RNR NAK promises a `receive_posted`, unless a fault rule could drop that packet.
  const bool will_notify =
      (waiter_hook.linked() || has_receive_to_announce_) && qp_.engine().faults() == nullptr;
  const auto send = [&](Syndrome syndrome) {
    Header header = reply_header(syndrome);
    const bool is_awaited = std::exchange(ack_requested_, false);
    if (syndrome == Syndrome::ack) return qp_.path().acknowledge(header, is_awaited);
    if (will_notify) header.flags = Header::will_notify;
    qp_.path().post(header, nullptr);
  };
  if (const auto reply = std::exchange(reply_, std::nullopt)) send(*reply);
  if (std::exchange(has_receive_to_announce_, false)) send(Syndrome::receive_posted);
}

}  // namespace verbsmith::soft
