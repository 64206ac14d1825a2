// Reads the entries of an mlx5 CQ. Not for programs to use.
#pragma once

#include <array>

#include "verbsmith/mlx5/direct/receive_ring.hpp"

namespace verbsmith::detail::direct {

/// The rings of one QP whose requests end in a CQ. Either may be null.
struct Rings {
  std::uint32_t qp_number = ~0U;
  SendRing* sends = nullptr;
  ReceiveRing* receives = nullptr;
};

inline constexpr std::uint32_t low_24_bits = 0xffffff;

inline std::uint32_t qp_number_of(const mlx5_cqe64& entry) noexcept {
  return be32toh(entry.sop_drop_qpn) & low_24_bits;
}
inline unsigned kind_of(const mlx5_cqe64& entry) noexcept { return entry.op_own >> 4U; }

/// Frees the request, and the unsignaled ones before it. Returns its id.
inline std::uint64_t release_send(SendRing& ring, const mlx5_cqe64& entry) noexcept {
  const SendRing::Slot& slot = ring.slot(be16toh(entry.wqe_counter));
  ring.completed = slot.requests;
  return slot.id;
}

// Both fill in a `result` that has been cleared, apart from its QP's number.

[[gnu::always_inline]] inline void read_send(const mlx5_cqe64& entry, ibv_wc& result) noexcept {
  switch (be32toh(entry.sop_drop_qpn) >> 24) {
    case MLX5_OPCODE_RDMA_WRITE: result.opcode = IBV_WC_RDMA_WRITE; break;
    case MLX5_OPCODE_RDMA_WRITE_IMM:
      result.opcode = IBV_WC_RDMA_WRITE;
      result.wc_flags = IBV_WC_WITH_IMM;
      break;
    case MLX5_OPCODE_SEND_IMM: result.wc_flags = IBV_WC_WITH_IMM; break;
    case MLX5_OPCODE_RDMA_READ:
      result.opcode = IBV_WC_RDMA_READ;
      result.byte_len = be32toh(entry.byte_cnt);
      break;
    case MLX5_OPCODE_ATOMIC_CS:
      result.opcode = IBV_WC_COMP_SWAP;
      result.byte_len = sizeof(std::uint64_t);
      break;
    case MLX5_OPCODE_ATOMIC_FA:
      result.opcode = IBV_WC_FETCH_ADD;
      result.byte_len = sizeof(std::uint64_t);
      break;
    default: static_assert(IBV_WC_SEND == 0);
  }
}

[[gnu::always_inline]] inline void read_receive(const mlx5_cqe64& entry, ibv_wc& result) noexcept {
  const unsigned kind = kind_of(entry);
  const std::uint32_t source = be32toh(entry.flags_rqpn);
  const __be32 extra = entry.imm_inval_pkey;
  result.opcode = IBV_WC_RECV;
  result.byte_len = be32toh(entry.byte_cnt);
  result.src_qp = source & low_24_bits;
  result.wc_flags = (source >> 28 & 3) != 0 ? unsigned{IBV_WC_GRH} : 0;
  result.pkey_index = static_cast<std::uint16_t>(be32toh(extra));
  result.slid = be16toh(entry.slid);
  result.sl = source >> 24 & 0xf;
  result.dlid_path_bits = entry.ml_path & 0x7f;
  if (kind == MLX5_CQE_RESP_SEND) return;
  if (kind == MLX5_CQE_RESP_WR_IMM) result.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
  const bool has_key = kind == MLX5_CQE_RESP_SEND_INV;
  result.wc_flags |= has_key ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
  result.imm_data = has_key ? be32toh(extra) : extra;  // which is `invalidated_rkey` too
}

struct CompletionRing {
  static constexpr unsigned scatter_flags = MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64;

  /// Of an entry of 128 bytes, the second half.
  [[nodiscard]] mlx5_cqe64& at(std::uint32_t position) const noexcept {
    return *reinterpret_cast<mlx5_cqe64*>(first + std::size_t{position & (count - 1)} * stride);
  }

  /// The entry at that position, or null if the card has not written it on this lap.
  [[nodiscard]] const mlx5_cqe64* find(std::uint32_t position) const noexcept {
    const mlx5_cqe64& entry = at(position);
    const unsigned last = *static_cast<const volatile std::uint8_t*>(&entry.op_own);
    const bool is_odd_lap = (position & count) != 0;
    if (((last & MLX5_CQE_OWNER_MASK) != 0) != is_odd_lap || last >> 4 == MLX5_CQE_INVALID) return nullptr;
    after_reading();
    return &entry;
  }

  /// Takes the entry that `find(consumed)` gave. The card gets its place back at `release`.
  [[gnu::always_inline]] void take(const mlx5_cqe64& entry, ibv_wc& result) noexcept {
    const std::uint32_t number = qp_number_of(entry);
    const unsigned last = entry.op_own;
    const Rings& rings = recent[number % recent.size()];
    ++consumed;
    std::memset(&result, 0, sizeof result);
    result.qp_num = number;
    if (rings.qp_number == number) [[likely]] {
      if ((last & ~MLX5_CQE_OWNER_MASK) == MLX5_CQE_REQ << 4) return take_send(*rings.sends, entry, result);
      if (is_receive(last >> 4)) return take_receive(*rings.receives, entry, result);
    }
    take_any(entry, result);
  }

  /// Returns how many it took.
  [[gnu::always_inline]] std::size_t take_into(std::span<ibv_wc> buffer) noexcept {
    std::size_t taken = 0;
    for (; taken < buffer.size(); ++taken) {
      const mlx5_cqe64* entry = find(consumed);
      if (entry == nullptr) break;
      take(*entry, buffer[taken]);
    }
    if (taken != 0) release();
    return taken;
  }

  void release() const noexcept {
    const std::uint32_t position = consumed & low_24_bits;
    after_reading();
    store_record(record, position);
  }

  std::byte* first = nullptr;
  __be32* record = nullptr;
  std::uint32_t count = 0, stride = 0;
  std::uint32_t consumed = 0;
  std::uint32_t null_key = MLX5_INVALID_LKEY;  ///< of the region that swallows what is written to it
  std::array<Rings, 64> recent{};              ///< by the QP's number

 protected:
  static bool is_receive(unsigned kind) noexcept {
    return kind >= MLX5_CQE_RESP_WR_IMM && kind <= MLX5_CQE_RESP_SEND_INV;
  }

  [[gnu::always_inline]] static void take_send(SendRing& ring, const mlx5_cqe64& entry,
                                               ibv_wc& result) noexcept {
    result.wr_id = release_send(ring, entry);
    read_send(entry, result);
  }

  [[gnu::always_inline]] void take_receive(ReceiveRing& ring, const mlx5_cqe64& entry,
                                           ibv_wc& result) const noexcept {
    const std::uint32_t index = ring.index_of(be16toh(entry.wqe_counter));
    if ((entry.op_own & scatter_flags) != 0) result.status = scatter(entry, ring, index);
    result.wr_id = ring.release(index);
    read_receive(entry, result);
  }

  /// Copies a small message out of its entry, to where the request wants it.
  [[nodiscard]] ibv_wc_status scatter(const mlx5_cqe64& entry, const ReceiveRing& ring,
                                      std::uint32_t index) const noexcept;
  /// The rest of `take`: failures, answers that lie in their entry, and QPs that are not `recent`.
  void take_any(const mlx5_cqe64& entry, ibv_wc& result) noexcept;
};

}  // namespace verbsmith::detail::direct
