#include "card/mlx5/completion_queue.hpp"

#include <rdma/mlx5-abi.h>

#include "card/uverbs/session.hpp"
#include "soft/log.hpp"
#include "soft/os/clock.hpp"
#include "soft/race_detector.hpp"

namespace verbsmith::card::mlx5 {
namespace {

constexpr std::uint32_t index_mask = 0xffffff;
/// No arming has these bits. The first has none at all, and could not be told from a record that is
/// untouched.
constexpr std::uint32_t never_armed = ~0U;

Ring ring_of(std::uint64_t buffer, std::uint64_t entries, std::uint32_t entry_size) {
  if (entry_size != sizeof(mlx5_cqe64) && entry_size != 2 * sizeof(mlx5_cqe64))
    refuse(EINVAL, "a CQE has 64 or 128 bytes, not {}", entry_size);
  return {buffer, entries + 1, static_cast<unsigned>(std::countr_zero(entry_size))};
}

std::uint8_t syndrome_of(ibv_wc_status status) noexcept {
  switch (status) {
    case IBV_WC_LOC_LEN_ERR: return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
    case IBV_WC_LOC_QP_OP_ERR: return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
    case IBV_WC_LOC_PROT_ERR: return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    case IBV_WC_WR_FLUSH_ERR: return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    case IBV_WC_MW_BIND_ERR: return MLX5_CQE_SYNDROME_MW_BIND_ERR;
    case IBV_WC_BAD_RESP_ERR: return MLX5_CQE_SYNDROME_BAD_RESP_ERR;
    case IBV_WC_LOC_ACCESS_ERR: return MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR;
    case IBV_WC_REM_INV_REQ_ERR: return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
    case IBV_WC_REM_ACCESS_ERR: return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    case IBV_WC_REM_OP_ERR: return MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
    case IBV_WC_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    case IBV_WC_RNR_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
    case IBV_WC_REM_ABORT_ERR: return MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR;
    default: return 0xff;  // which the provider reports as a general error
  }
}

/// Returns the kind of the entry.
std::uint8_t describe_receive(mlx5_cqe64& entry, const Completion& completion) noexcept {
  constexpr unsigned service_level_shift = 24;
  constexpr std::uint32_t has_route_header = 1U << 28;
  const ibv_wc& plain = completion.plain;
  entry.slid = htobe16(plain.slid);
  entry.flags_rqpn = htobe32((plain.src_qp & index_mask) | (plain.sl & 0xfU) << service_level_shift |
                             ((plain.wc_flags & IBV_WC_GRH) != 0 ? has_route_header : 0));
  if ((plain.wc_flags & IBV_WC_IP_CSUM_OK) != 0) {
    entry.hds_ip_ext = MLX5_CQE_L2_OK | MLX5_CQE_L3_OK | MLX5_CQE_L4_OK;
    entry.l4_hdr_type_etc = MLX5_CQE_L3_HDR_TYPE_IPV4 << 2;
  }
  entry.vlan_info = htobe16(completion.vlan);
  if ((plain.wc_flags & IBV_WC_WITH_INV) != 0) {
    entry.imm_inval_pkey = htobe32(plain.invalidated_rkey);
    return MLX5_CQE_RESP_SEND_INV;
  }
  if ((plain.wc_flags & IBV_WC_WITH_IMM) == 0) return MLX5_CQE_RESP_SEND;
  entry.imm_inval_pkey = plain.imm_data;
  return plain.opcode == IBV_WC_RECV_RDMA_WITH_IMM ? MLX5_CQE_RESP_WR_IMM : MLX5_CQE_RESP_SEND_IMM;
}

}  // namespace

CompletionQueue::CompletionQueue(Session& session, const CqRequest& request, const Layout& layout)
    : CardCq(session, request),
      ring_(ring_of(layout.buffer, request.entries, layout.entry_size)),
      consumed_(layout.record, 0),
      arming_(layout.record, 1),
      last_arming_(never_armed),
      ignores_overrun_(request.ignores_overrun),
      has_real_time_(layout.has_real_time) {
  arming_.write(never_armed);
}

std::uint32_t CompletionQueue::unpolled() const noexcept {
  if (is_inherited()) return 0;
  return (produced_ - consumed_.read()) & index_mask;
}

std::uint64_t CompletionQueue::timestamp() const noexcept {
  // Through verbs, only an extended CQ can show it, and the exact time is dear. libmlx5 does not say whether
  // that has asked for it.
  const bool is_seen = providers_start_poll != nullptr || Watcher::has_direct_use();
  if (!has_real_time_) return read_clock(is_seen ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE);
  const Time now = read_clock(CLOCK_REALTIME);
  return static_cast<std::uint64_t>(now / second) << 32 | now % second;
}

bool CompletionQueue::write(const Completion& completion, bool solicited) noexcept {
  const ibv_wc& plain = completion.plain;
  Bytes message = std::exchange(staged_, {});
  if (is_inherited()) return true;
  EntryId id = EntryId::of(plain.wr_id);
  if (id.user_index == EntryId::of_the_qp) {
    const Qp* qp = session().engine().qps().find(plain.qp_num);
    if (qp == nullptr) return true;  // it is being destroyed
    id.user_index = qp->user_index();
  }
  if (const std::uint32_t waiting = ignores_overrun_ ? 0 : unpolled(); waiting >= ring_.count()) {
    if (waiting > ring_.count()) {
      log_error("the doorbell record of CQ {:#x} says {}, but the card has written only {} entries", handle(),
                (produced_ - waiting) & index_mask, produced_ & index_mask);
    }
    return false;
  }

  const race_detector::Dma dma;
  mlx5_cqe64& entry = begin_entry();
  entry.srqn_uidx = htobe32(id.user_index);
  entry.sop_drop_qpn = htobe32(std::uint32_t{id.opcode} << 24 | plain.qp_num);
  entry.wqe_counter = htobe16(id.counter);
  std::uint8_t kind = id.is_send ? MLX5_CQE_REQ : MLX5_CQE_RESP_ERR;
  if (plain.status == IBV_WC_SUCCESS) {
    entry.byte_cnt = htobe32(plain.byte_len);
    entry.timestamp = htobe64(timestamp());
    if (!id.is_send) kind = describe_receive(entry, completion);
  } else {
    if (id.is_send) kind = MLX5_CQE_REQ_ERR;
    // The syndrome takes the last byte of the timestamp, and the vendor's, which stays 0, the one before.
    entry.timestamp = htobe64(syndrome_of(plain.status));
    message = {};
  }
  publish(entry, kind, message);
  if (solicited) after_solicited_ = produced_;
  return true;
}

inline mlx5_cqe64& CompletionQueue::begin_entry() const noexcept {
  std::byte* place = ring_.at(produced_) + ring_.entry_size() - sizeof(mlx5_cqe64);
  std::memset(place, 0, offsetof(mlx5_cqe64, op_own));
  return *reinterpret_cast<mlx5_cqe64*>(place);
}

inline void CompletionQueue::publish(mlx5_cqe64& entry, std::uint8_t kind, Bytes message) noexcept {
  constexpr std::size_t half = sizeof entry / 2;
  auto* place = reinterpret_cast<std::byte*>(&entry);
  std::uint8_t last = kind << 4 | ((produced_++ & ring_.count()) != 0 ? MLX5_CQE_OWNER_MASK : 0);
  if (!message.empty() && message.size() <= room_for_messages()) {
    support::copy_bytes(message.size() <= half ? place : place - sizeof entry, message.data(),
                        message.size());
    last |= message.size() <= half ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
  }
  std::atomic_ref(entry.op_own).store(last, std::memory_order_release);
  ring_.prefetch(produced_);
}

bool CompletionQueue::look() noexcept {
  if (!note_doorbell(arming_.read() != last_arming_)) return false;
  take_arming();
  return true;
}

// The arming says how far the application had polled. What has come since then raises the event at once.
void CompletionQueue::take_arming() noexcept {
  last_arming_ = arming_.read();
  const bool solicited_only = (last_arming_ & MLX5_CQ_DB_REQ_NOT_SOL) != 0;
  const std::uint32_t unseen = (produced_ - last_arming_) & index_mask;
  arm(solicited_only, solicited_only ? produced_ - after_solicited_ < unseen : unseen != 0);
}

// The provider copies the old entries, up to one that says that the ring has changed, and then passes over
// that.
void CompletionQueue::resize(std::uint32_t entries, Command& command) {
  const auto wanted = command.driver_request<mlx5_ib_resize_cq>();
  const Ring next = ring_of(wanted.buf_addr, entries, wanted.cqe_size);
  if (next.entry_size() != ring_.entry_size()) refuse(EINVAL, "a CQ keeps the size of its entries");
  if (unpolled() >= ring_.count()) refuse(EINVAL, "the CQ is full");
  set_size(entries);
  const race_detector::Dma dma;
  publish(begin_entry(), MLX5_CQE_RESIZE_CQ, {});
  ring_ = next;
}

}  // namespace verbsmith::card::mlx5
