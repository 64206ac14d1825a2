// The receive that an arriving message is filling, from its claim to its completion.
#pragma once

#include <vector>

#include "soft/engine/queue_pair.hpp"

namespace verbsmith::soft {

class Inbound {
 public:
  /// How tag matching changes a receive and its completion.
  struct Tagging {
    ibv_wc_opcode opcode = IBV_WC_RECV;
    ibv_wc_status status = IBV_WC_SUCCESS;
    unsigned flags = 0;
    std::uint32_t skipped = 0;  ///< the bytes at the start of the message that are not delivered
    ibv_wc_tm_info tag{};
  };

  explicit Inbound(const Qp& qp) : entries_(most_entries(qp)) {}

  [[nodiscard]] bool is_claimed() const noexcept { return cq_ != nullptr; }

  /// Takes the next receive of `srq`, or of the QP if that is null. False if there is none. An unreliable
  /// message that broke off leaves its receive to the next one.
  bool claim(Qp& qp, Srq* srq) noexcept {
    if (is_claimed()) return true;
    if (!(srq != nullptr ? srq->take(receive_) : qp.receives().take(receive_))) return false;
    keep_entries(receive_.entries);
    cq_ = srq != nullptr && srq->cq() != nullptr ? srq->cq() : qp.receive_cq();
    if (qp.type() == IBV_QPT_XRC_RECV) xrc_srq_ = srq->number();
    tagging = {};
    return true;
  }

  void claim_tag(Srq& srq, const TagList::Tag& tag) noexcept {
    receive_.id = tag.receive_id;
    receive_.slots_in_use = nullptr;
    receive_.memory = srq.queue().memory_access();
    keep_entries({&tag.entry, 1});
    cq_ = srq.cq();
  }

  [[nodiscard]] bool can_hold(std::uint32_t total) const noexcept {
    return total - tagging.skipped <= receive_.capacity();
  }

  /// Hands a short message to the CQ, to go within its completion. False if the QP does not do that.
  [[nodiscard]] bool stage(const Qp& qp, const Packet& packet) const noexcept {
    const std::uint32_t size = packet.header.total;
    if (size == 0 || size > qp.most_bytes_in_completion() || packet.remote != nullptr) return false;
    cq_->sink()->stage(packet.payload);
    return true;
  }

  [[nodiscard]] bool fill(const Packet& packet) const noexcept {
    const std::uint32_t offset = packet.header.offset;
    return offset == 0 ? receive_.fill(0, packet.payload.subspan(tagging.skipped), packet.remote)
                       : receive_.fill(offset - tagging.skipped, packet.payload, packet.remote);
  }

  /// `header` is that of the message's last packet.
  void complete(Qp& qp, const Header& header) noexcept {
    Completion completion = receive_.completion(tagging.status, qp.number());
    ibv_wc& plain = completion.plain;
    plain.opcode = header.type == PacketType::write ? IBV_WC_RECV_RDMA_WITH_IMM : tagging.opcode;
    plain.byte_len = header.total - tagging.skipped;
    plain.src_qp = header.source;
    // A DC target has no other way to learn where to answer.
    if (qp.is_dynamic_responder()) plain.slid = qp.attributes().ah_attr.dlid;
    plain.wc_flags = tagging.flags;
    if (header.has(Header::with_immediate)) plain.wc_flags |= IBV_WC_WITH_IMM;
    if (header.has(Header::with_invalidate)) plain.wc_flags |= IBV_WC_WITH_INV;
    if ((header.flags & (Header::with_immediate | Header::with_invalidate)) != 0)
      plain.imm_data = header.immediate;
    completion.tag = tagging.tag;
    finish(qp, completion, header.has(Header::solicited));
  }

  void fail(Qp& qp, ibv_wc_status status) noexcept {
    finish(qp, receive_.completion(status, qp.number()), false);
  }

  void abandon(Qp& qp) noexcept {
    if (is_claimed()) fail(qp, IBV_WC_WR_FLUSH_ERR);
  }

  [[nodiscard]] const Receive& receive() const noexcept { return receive_; }

  Tagging tagging;

 private:
  static std::uint32_t most_entries(const Qp& qp) noexcept {
    // Each XRC request names its own SRQ.
    if (qp.type() == IBV_QPT_XRC_RECV) return max_entries_a_request;
    return qp.srq() != nullptr ? qp.srq()->queue().max_entries() : qp.attributes().cap.max_recv_sge;
  }

  /// The application may post, or resize an SRQ, between the packets of a message.
  void keep_entries(std::span<const ibv_sge> entries) noexcept {
    copy_entries(entries, entries_.data());
    receive_.entries = std::span(entries_).first(entries.size());
  }

  void finish(Qp& qp, const Completion& completion, bool solicited) noexcept {
    Cq* cq = std::exchange(cq_, nullptr);
    // Nothing ties an XRC SRQ to the QP, so it and its CQ may have gone in the middle of the message.
    if (qp.type() == IBV_QPT_XRC_RECV && qp.engine().xrc_srqs().find(xrc_srq_) == nullptr) return;
    qp.complete_receive(*cq, completion, solicited);
  }

  Cq* cq_ = nullptr;
  std::uint32_t xrc_srq_ = 0;
  Receive receive_{};
  std::vector<ibv_sge> entries_;
};

}  // namespace verbsmith::soft
