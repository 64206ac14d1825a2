// The fast paths for the commonest packets, in sequence: a whole send into a receive of one SGE, a whole
// write, and a short read. They change nothing until they are sure to succeed, and leave every other case,
// and every error, to the general path.
#include "soft/engine/rc/responder.hpp"

namespace verbsmith::soft {

bool Responder::is_next(const Header& header, FastPath kind) const noexcept {
  if (fast_path_ != kind || header.psn != expected_psn_ || header.mtu != qp_.attributes().path_mtu ||
      (header.offset | received_) != 0 || has_sent_nak_) [[unlikely]] {
    return false;
  }
  return true;
}

void Responder::count_whole(std::uint32_t psns, std::uint32_t packets, std::uint32_t bytes) noexcept {
  expected_psn_ = (expected_psn_ + psns) & psn_mask;
  qp_.traffic().count_received(packets, bytes);
  has_receive_to_announce_ = false;
}

void Responder::acknowledge_fast(const Packet& packet) noexcept {
  const bool owes_nothing_else = packet.allows_immediate_ack && !reply_ && responses_.empty();
  if (Path* path = owes_nothing_else ? qp_.cached_path() : nullptr) {
    path->acknowledge(reply_header(Syndrome::ack), packet.header.has(Header::ack_request));
  } else {
    acknowledge_message(packet.header);
  }
}

template <bool is_checked>
bool Responder::receive_fast(const Packet& packet) noexcept {
  const Header& header = packet.header;
  const std::uint32_t length = header.length;
  if (header.type != PacketType::send || !is_next(header, is_checked ? FastPath::checked : FastPath::plain) ||
      header.total != length || header.has(Header::with_invalidate | Header::single_copy) ||
      inbound_.is_claimed()) [[unlikely]] {
    return false;
  }
  Srq* srq = qp_.srq();
  if (srq != nullptr && !srq->is_plain_queue()) [[unlikely]] {
    return false;
  }
  ReceiveQueue& queue = srq != nullptr ? srq->queue() : qp_.receives();
  Cq& cq = *qp_.receive_cq();
  if (queue.size() == 0 || cq.is_full()) [[unlikely]] {
    return false;
  }
  ReceiveQueue::Request& receive = queue.front();
  const ibv_sge& entry = *receive.entries();
  if (receive.count == 0 || entry.length < length) [[unlikely]] {
    return false;
  }
  const Extent to = queue.memory_access().local({entry.addr, length, entry.lkey}, IBV_ACCESS_LOCAL_WRITE);
  if (!to || (to.mapping != nullptr) != is_checked) [[unlikely]] {
    return false;
  }
  if (FaultInjector* faults = qp_.engine().faults(); faults != nullptr && faults->forces_rnr_nak(qp_))
      [[unlikely]] {
    refuse_request(Syndrome::rnr_nak);
    return true;
  }

  if (length <= qp_.most_bytes_in_completion() && length != 0) [[unlikely]] {
    cq.sink()->stage(packet.payload);
  } else if constexpr (is_checked) {
    if (!to.mapping->write(to.data, packet.payload, nullptr)) return false;
  } else {
    support::copy_bytes(to.data, packet.payload.data(), length);
  }
  const bool has_immediate = header.has(Header::with_immediate);
  const std::uint16_t ticket = is_checked ? queue.next_ticket() : 0;
  queue.drop_front();
  const std::uint32_t packets = psn_count(length, header.mtu);
  count_whole(packets, packets, length);
  cq.prepare(queue.slots_in_use(), 1, ticket) = {.wr_id = receive.id,
                                                 .opcode = IBV_WC_RECV,
                                                 .byte_len = length,
                                                 .imm_data = has_immediate ? header.immediate : 0,
                                                 .qp_num = qp_.number(),
                                                 .src_qp = header.source,
                                                 .wc_flags = has_immediate ? unsigned{IBV_WC_WITH_IMM} : 0};
  cq.publish(header.has(Header::solicited));
  acknowledge_fast(packet);
  return true;
}

[[gnu::flatten]] void Responder::receive_write(const Packet& packet) noexcept {
  const Header& header = packet.header;
  const std::uint32_t length = header.length;
  const bool is_plain = is_next(header) && header.total == length && length != 0 &&
                        !header.has(Header::with_immediate | Header::single_copy) &&
                        allows(IBV_ACCESS_REMOTE_WRITE);
  const Extent to = is_plain ? qp_.memory_access().remote(header.key, qp_.number(), IBV_ACCESS_REMOTE_WRITE,
                                                          header.address, length)
                             : Extent{};
  if (!to || to.mapping != nullptr) return receive_general(packet);

  write_in_order(to, packet.payload, nullptr);
  const std::uint32_t packets = psn_count(length, header.mtu);
  count_whole(packets, packets, length);
  qp_.engine().note_traffic();
  acknowledge_fast(packet);
}

[[gnu::flatten]] void Responder::receive_read(const Packet& packet) noexcept {
  const Header& header = packet.header;
  const bool is_plain = is_next(header) && header.length == 0 && header.total != 0 &&
                        header.total < max_fragment && !header.has(Header::with_immediate) &&
                        allows(IBV_ACCESS_REMOTE_READ) && !reply_ && responses_.empty() &&
                        responses_.make_room();
  const Extent from = is_plain ? qp_.memory_access().remote(header.key, qp_.number(), IBV_ACCESS_REMOTE_READ,
                                                            header.address, header.total)
                               : Extent{};
  Path* path = from && from.mapping == nullptr ? qp_.cached_path() : nullptr;
  const Header response = responses_.header_of({.is_read = true, .psn = header.psn, .total = header.total});
  if (path == nullptr || path->admit(qp_, response) != path) return receive_general(packet);

  const std::uint32_t packets = psn_count(header.total, header.mtu);
  count_whole(packets, 1, 0);
  qp_.engine().note_traffic();
  qp_.traffic().count_sent(packets, header.total);
  path->commit(response, from.data);
}

[[gnu::flatten]] bool Responder::receive_checked(const Packet& packet) noexcept {
  return receive_fast<true>(packet);
}

[[gnu::flatten]] void Responder::receive_other(const Packet& packet) noexcept {
  if (receive_fast<false>(packet) || (fast_path_ == FastPath::checked && receive_checked(packet))) return;
  packet.header.type == PacketType::read ? receive_read(packet) : receive_general(packet);
}

}  // namespace verbsmith::soft
