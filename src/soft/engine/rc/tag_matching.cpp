#include "soft/engine/rc/tag_matching.hpp"

#include <endian.h>
#include <infiniband/tm_types.h>

namespace verbsmith::soft {
namespace {

struct Heading {
  ibv_tmh tag;
  ibv_rvh rendezvous;
  std::array<std::byte, max_rendezvous_header - sizeof(ibv_tmh) - sizeof(ibv_rvh)> rest;
};

SendRequest& post_own(Qp& qp, const SendRequest& request, Bytes data) noexcept {
  SendRequest& slot = qp.sends().push_own();
  slot = request;
  std::ranges::copy(data, slot.data());
  return slot;
}

// Reads the sender's buffer, then sends its request back, marked as finished.
void start_rendezvous(Qp& qp, const TagList::Tag& tag, Heading heading, std::uint32_t heading_size) noexcept {
  const ibv_sge entry{tag.entry.addr, be32toh(heading.rendezvous.len), tag.entry.lkey};
  post_own(qp,
           {.id = tag.receive_id,
            .remote_address = be64toh(heading.rendezvous.va),
            .length = entry.length,
            .remote_key = be32toh(heading.rendezvous.rkey),
            .opcode = IBV_WR_RDMA_READ,
            .count = 1,
            .origin = SendRequest::Origin::rendezvous_read},
           std::as_bytes(std::span(&entry, 1)));
  heading.tag.opcode = IBV_TMH_FIN;
  post_own(qp,
           {.length = heading_size,
            .opcode = IBV_WR_SEND,
            .flags = IBV_SEND_INLINE | IBV_SEND_FENCE,
            .origin = SendRequest::Origin::rendezvous_finish},
           std::as_bytes(std::span(&heading, 1)).first(heading_size));
  qp.queue_transmit();
}

}  // namespace

TagMatch match_tag(Qp& qp, Srq& srq, const Packet& packet, Inbound& inbound) noexcept {
  const std::uint32_t total = packet.header.total;
  Heading heading{};
  const Bytes start = packet.payload.first(std::min(packet.payload.size(), sizeof heading));
  if (!start.empty() && !copy_in({reinterpret_cast<std::byte*>(&heading)}, start, packet.remote))
    return TagMatch::no_receive;
  const bool is_eager = heading.tag.opcode == IBV_TMH_EAGER;
  const bool is_tagged = total >= sizeof(ibv_tmh) && (is_eager || heading.tag.opcode == IBV_TMH_RNDV);
  const ibv_wc_tm_info info{be64toh(heading.tag.tag), be32toh(heading.tag.app_ctx)};

  const TagList::Tag* tag = is_tagged ? srq.tags()->match(info.tag) : nullptr;
  if (tag == nullptr) {
    if (!inbound.claim(qp, &srq)) return TagMatch::no_receive;
    inbound.tagging.opcode = is_tagged ? IBV_WC_TM_RECV : IBV_WC_TM_NO_TAG;
    if (is_tagged) srq.tags()->count_unexpected();
    return TagMatch::claimed;
  }

  const bool can_fetch = !is_eager && total >= offsetof(Heading, rest) &&
                         total <= qp.device().features().tm_caps.max_rndv_hdr_size &&
                         be32toh(heading.rendezvous.len) <= tag->entry.length;
  if (can_fetch) {
    if (qp.state() != IBV_QPS_RTS || !qp.sends().has_device_slots(2)) return TagMatch::no_receive;
    qp.complete(*srq.cq(), {.plain = {.wr_id = tag->receive_id,
                                      .opcode = IBV_WC_TM_RECV,
                                      .qp_num = qp.number(),
                                      .wc_flags = IBV_WC_TM_MATCH},
                            .tag = info});
    start_rendezvous(qp, *tag, heading, total);
  } else {
    // A rendezvous that the device cannot finish is handed to software, headers and all.
    inbound.claim_tag(srq, *tag);
    inbound.tagging = {.opcode = IBV_WC_TM_RECV,
                       .status = is_eager ? IBV_WC_SUCCESS : IBV_WC_TM_RNDV_INCOMPLETE,
                       .flags = IBV_WC_TM_MATCH | (is_eager ? unsigned{IBV_WC_TM_DATA_VALID} : 0),
                       .skipped = is_eager ? std::uint32_t{sizeof(ibv_tmh)} : 0,
                       .tag = info};
  }
  srq.tags()->remove(*tag);
  return can_fetch ? TagMatch::rendezvous_started : TagMatch::claimed;
}

}  // namespace verbsmith::soft
