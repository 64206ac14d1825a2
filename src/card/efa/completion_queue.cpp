#include "card/efa/completion_queue.hpp"

#include "soft/engine/efa_network.hpp"
#include "soft/log.hpp"
#include "soft/race_detector.hpp"

namespace verbsmith::card::efa {
namespace {

Status reported_status(ibv_wc_status status) noexcept {
  switch (status) {
    case IBV_WC_SUCCESS: return Status::ok;
    case IBV_WC_WR_FLUSH_ERR: return Status::flushed;
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR: return Status::invalid_local_key;
    case IBV_WC_LOC_LEN_ERR: return Status::bad_length;
    case IBV_WC_REM_ACCESS_ERR: return Status::remote_bad_address;
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_REM_ABORT_ERR: return Status::remote_abort;
    case IBV_WC_REM_INV_RD_REQ_ERR: return Status::remote_bad_qp;
    case IBV_WC_RNR_RETRY_EXC_ERR: return Status::remote_not_ready;
    case IBV_WC_REM_INV_REQ_ERR: return Status::remote_bad_length;
    case IBV_WC_BAD_RESP_ERR: return Status::remote_bad_status;
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR: return Status::remote_unresponsive;
    default: return Status::internal_error;
  }
}

std::uint8_t completion_flags(ibv_wc_opcode opcode) noexcept {
  using Entry = CompletionEntry;
  switch (opcode) {
    case IBV_WC_SEND: return Entry::of_send;
    case IBV_WC_RDMA_READ: return Entry::of_send | Entry::flags_for(Operation::read);
    case IBV_WC_RDMA_WRITE: return Entry::of_send | Entry::flags_for(Operation::write);
    case IBV_WC_RECV_RDMA_WITH_IMM: return Entry::of_receive | Entry::flags_for(Operation::write);
    default: return Entry::of_receive;
  }
}

}  // namespace

CompletionQueue::CompletionQueue(EfaSession& session, const CqRequest& request, std::size_t entry_size,
                                 bool reports_gids)
    : CardCq(session, request),
      driver_(session),
      ring_(session.bar(), request.entries, entry_size),
      reports_gids_(reports_gids) {}

// libefa rings after each poll that has taken entries, but for an extended one that went on until it found
// none. So a poll that has left the doorbell as it was has seen all that was there.
void CompletionQueue::before_poll() noexcept {
  driver_.release_held_requests();
  const std::uint16_t rung = ring_.rung();
  if (std::exchange(rung_at_poll_, rung) == rung) drained_ = produced_at_poll_;
  produced_at_poll_ = produced_;
}

std::uint32_t CompletionQueue::unpolled() const noexcept {
  return std::min<std::uint32_t>(static_cast<std::uint16_t>(produced_ - ring_.rung()), produced_ - drained_);
}

bool CompletionQueue::write(const Completion& completion, bool /*solicited*/) noexcept {
  const ibv_wc& plain = completion.plain;
  const Qp* qp = session().engine().qps().find(plain.qp_num);
  if (qp == nullptr) return true;  // it is being destroyed
  // That count can be too high, so it is no ground for failing anything.
  if (unpolled() >= ring_.count() && !Watcher::has_direct_use() && !std::exchange(has_warned_, true))
    log_error("a CQ of {} entries seems to have overrun, which loses completions: make it larger",
              ring_.count());

  const RequestId id = RequestId::of(plain.wr_id);
  const bool is_refused = id.fault != Status::ok && plain.status != IBV_WC_WR_FLUSH_ERR;
  CompletionEntry entry{.id = id.id,
                        .status = is_refused ? id.fault : reported_status(plain.status),
                        .flags = id.fault != Status::ok ? id.flags : completion_flags(plain.opcode),
                        .qp_number = efa_network::short_number(plain.qp_num)};
  if (entry.status == Status::ok && (entry.flags & CompletionEntry::of_receive) != 0)
    describe_receive(entry, plain, *qp);
  publish(entry);
  return true;
}

void CompletionQueue::describe_receive(CompletionEntry& entry, const ibv_wc& completion,
                                       const Qp& qp) const noexcept {
  const ibv_gid& source = qp.latest_source();
  entry.length = static_cast<std::uint16_t>(completion.byte_len);
  entry.address_handle = driver_.addresses().number_of(qp.memory_access().protection(), source);
  entry.source_qp = efa_network::short_number(completion.src_qp);
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
    entry.flags |= CompletionEntry::has_immediate;
    entry.immediate = be32toh(completion.imm_data);
  }
  if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
    const auto upper_half = static_cast<std::uint16_t>(completion.byte_len >> 16);
    std::memcpy(entry.more.data(), &upper_half, sizeof upper_half);
  } else if (reports_gids_ && entry.address_handle == unknown_address) {
    std::ranges::copy(source.raw, entry.more.begin());
  }
}

// The phase says that the entry is there, so its word goes last. It is 1 on the first lap.
void CompletionQueue::publish(const CompletionEntry& entry) noexcept {
  constexpr unsigned flags_shift = 8 * offsetof(CompletionEntry, flags);
  const race_detector::Dma dma;
  const std::span<std::byte> place = ring_.at(produced_);
  std::uint32_t first = 0;
  std::memcpy(&first, &entry, sizeof first);
  if ((produced_++ & ring_.count()) == 0) first |= std::uint32_t{CompletionEntry::phase} << flags_shift;
  std::memcpy(&place[sizeof first], reinterpret_cast<const std::byte*>(&entry) + sizeof first,
              place.size() - sizeof first);
  std::atomic_ref(*reinterpret_cast<std::uint32_t*>(place.data())).store(first, std::memory_order_release);
}

// An arming that a wrapped call is about to tell of must not count twice.
bool CompletionQueue::look() noexcept {
  if ((ring_.doorbell().load() & cq_arming) == 0 || is_in_call()) return false;
  note_doorbell(true);
  take_arming();
  return true;
}

// The arming says how far the program had polled. What has come since then raises the event at once.
void CompletionQueue::take_arming() noexcept {
  const auto polled = static_cast<std::uint16_t>(ring_.doorbell().fetch_and(~cq_arming));
  arm(false, polled != static_cast<std::uint16_t>(produced_));
  driver_.release_held_requests();
}

}  // namespace verbsmith::card::efa
