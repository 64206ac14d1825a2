// The short ways for the commonest message: one packet of a reliable connection, with nothing amiss.
// They change nothing until they are sure, and leave every other case to the general paths, which also
// have all the refusals.
#include "rules/rules.hpp"
#include "soft/transport/requester.hpp"
#include "soft/transport/responder.hpp"

namespace verbsmith::soft {

[[gnu::flatten]] void Requester::send_express() noexcept {
  Node& node = Node::get();
  Link* link = node.existing_link(qp_.attributes.dest_qp_num);
  if (link == nullptr || node.diverts() || service_ == Service::unreliable || qp_.state() != IBV_QPS_RTS ||
      sending_ != begun_ || responses_awaited_ != 0 || awaiting_receive_) [[unlikely]] {
    return;
  }
  if (!send_express(*link)) [[unlikely]] {
    return;
  }
  while (sending_ != sends_.posted && send_express(*link)) {
  }
  link_position_ = link->position();
  link->flush();
  await_answer();
}

inline bool Requester::send_express(Link& link) noexcept {
  SendRequest& request = sends_.at(sending_);
  const std::uint32_t psn = request.first_psn = next_psn_;
  const std::uint32_t length = request.length;
  if (request.opcode > IBV_WR_SEND_WITH_IMM || request.status != IBV_WC_SUCCESS ||
      length > rules::mtu_bytes(qp_.attributes.path_mtu) ||
      psn_distance(sends_.front().first_psn, psn) >= psn_window || !link.has_room(length)) [[unlikely]] {
    return false;
  }
  const std::byte* payload =
      request.has(IBV_SEND_INLINE) ? request.data() : request.list(qp_.protection).in_place(0, length);
  if (payload == nullptr) [[unlikely]] {
    return false;
  }
  copy_bytes(link.payload(length), payload, length);
  link.commit(header_of(request, psn, 0, length));
  if (request.opcode == IBV_WR_RDMA_WRITE) link.expect_no_poll();
  request.psn_count = 1;
  next_psn_ = (psn + 1) & psn_mask;
  begun_ = ++sending_;
  return true;
}

[[gnu::flatten]] bool Responder::receive_express(const Packet& packet) noexcept {
  const Header& header = packet.header;
  const std::uint32_t length = header.length;
  if (header.operation != Operation::send || service_ != Service::reliable || header.psn != expected_psn_ ||
      header.mtu != qp_.attributes.path_mtu || header.total != length || (header.offset | received_) != 0 ||
      (header.flags & (Header::with_invalidate | Header::lent)) != 0 || !established_ || refused_ ||
      inbound_.is_claimed() || qp_.counters.any() || Node::get().disturbance() != nullptr) [[unlikely]] {
    return false;
  }
  Srq* srq = qp_.srq.get();
  if (srq != nullptr && (srq->cq || srq->queue.size() <= srq->limit)) [[unlikely]] {
    return false;
  }
  ReceiveQueue& queue = srq != nullptr ? srq->queue : qp_.receives;
  Cq& cq = *qp_.receive_cq;
  if (queue.size() == 0 || cq.is_full()) [[unlikely]] {
    return false;
  }
  ReceiveQueue::Request& receive = queue.front();
  const ibv_sge& entry = *receive.entries();
  if (receive.count == 0 || entry.length < length) [[unlikely]] {
    return false;
  }
  const Extent to =
      KeyTable::get().local({entry.addr, length, entry.lkey}, queue.protection, IBV_ACCESS_LOCAL_WRITE);
  if (!to || to.on_demand) [[unlikely]] {
    return false;
  }

  copy_bytes(to.data, packet.payload.data(), length);
  const bool has_immediate = (header.flags & Header::with_immediate) != 0;
  // Cleared by parts, since the compiler clears the whole with a slow string instruction.
  Completion& completion = cq.next_entry();
  completion.plain = {.wr_id = receive.id,
                      .opcode = IBV_WC_RECV,
                      .byte_len = length,
                      .imm_data = has_immediate ? header.immediate : 0,
                      .qp_num = qp_.number(),
                      .src_qp = header.source,
                      .wc_flags = has_immediate ? unsigned{IBV_WC_WITH_IMM} : 0};
  completion.slots_in_use = &queue.slots_in_use;
  completion.slots = 1;
  completion.vlan = 0;
  completion.tag = {};
  completion.timestamp = 0;
  cq.publish((header.flags & Header::solicited) != 0);
  queue.drop_front();
  expected_psn_ = (expected_psn_ + psn_count(length, header.mtu)) & psn_mask;
  ready_to_tell_ = false;
  acknowledge_message(header);
  return true;
}

}  // namespace verbsmith::soft
