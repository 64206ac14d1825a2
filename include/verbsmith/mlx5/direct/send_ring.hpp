// Writes the entries of an mlx5 send queue. Not for programs to use.
#pragma once

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "verbsmith/mlx5/direct/barriers.hpp"
#include "verbsmith/work_request.hpp"

namespace verbsmith::detail::direct {

/// The rings hold segments of many types, one after the other.
template <typename Segment>
void store(std::byte* place, const Segment& segment) noexcept {
  std::memcpy(place, &segment, sizeof segment);
}

inline void store_data_segment(std::byte* place, ibv_sge entry) noexcept {
  store(place + offsetof(mlx5_wqe_data_seg, byte_count), htobe32(entry.length));
  store(place + offsetof(mlx5_wqe_data_seg, lkey), htobe32(entry.lkey));
  store(place + offsetof(mlx5_wqe_data_seg, addr), htobe64(entry.addr));
}

inline void store_record(__be32* record, std::uint32_t value) noexcept {
  *static_cast<volatile __be32*>(record) = htobe32(value);
}

inline std::span<const ibv_sge> entries_of(Slices local) noexcept {
  return {local.native(), static_cast<std::size_t>(local.count())};
}

/// A DC request's target, as its entry has it.
struct Address {
  mlx5_wqe_av vector{};
  std::uint16_t stream = 0;
};

struct Request {
  [[nodiscard]] bool is_atomic() const noexcept {
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  }
  [[nodiscard]] bool has_answer() const noexcept { return opcode == IBV_WR_RDMA_READ || is_atomic(); }
  [[nodiscard]] bool is_inline() const noexcept { return (flags & IBV_SEND_INLINE) != 0 && !has_answer(); }
  [[nodiscard]] bool is_one_sided() const noexcept {
    return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM || has_answer();
  }

  ibv_wr_opcode opcode;
  std::uint64_t id;
  unsigned flags;  ///< ibv_send_flags
  Slices local;
  __be32 immediate = 0;  ///< or the key to invalidate
  std::uint64_t remote_address = 0;
  std::uint32_t remote_key = 0;
  std::uint64_t swap_or_add = 0;
  std::uint64_t compare = 0;
  const Address* target = nullptr;
};

/// MLX5_OPCODE_NOP for one that the direct path lacks.
constexpr std::uint8_t card_opcode(ibv_wr_opcode opcode) noexcept {
  switch (opcode) {
    case IBV_WR_SEND: return MLX5_OPCODE_SEND;
    case IBV_WR_SEND_WITH_IMM: return MLX5_OPCODE_SEND_IMM;
    case IBV_WR_SEND_WITH_INV: return MLX5_OPCODE_SEND_INVAL;
    case IBV_WR_RDMA_WRITE: return MLX5_OPCODE_RDMA_WRITE;
    case IBV_WR_RDMA_WRITE_WITH_IMM: return MLX5_OPCODE_RDMA_WRITE_IMM;
    case IBV_WR_RDMA_READ: return MLX5_OPCODE_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return MLX5_OPCODE_ATOMIC_CS;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return MLX5_OPCODE_ATOMIC_FA;
    default: return MLX5_OPCODE_NOP;
  }
}

/// An entry is made of units of 16 bytes. It begins at a block of 64, and may wrap round the ring's end.
struct SendRing {
  static constexpr std::uint32_t unit = 16;
  static constexpr std::uint32_t block = MLX5_SEND_WQE_BB;

  /// What a completion needs of the request that begins at a block.
  struct Slot {
    std::uint64_t id;
    std::uint32_t requests;  ///< how many had been written, with this one
  };

  /// How far the ring has been written. Both count on for ever.
  struct Position {
    std::uint32_t blocks = 0;
    std::uint32_t requests = 0;
  };

  [[nodiscard]] std::byte* at(std::uint32_t offset) const noexcept { return buffer + (offset & byte_mask); }
  [[nodiscard]] Slot& slot(std::uint32_t blocks) const noexcept { return slots[blocks & block_mask]; }

  /// The ring holds `depth` of the largest entries that `fits` allows, so no blocks need counting.
  [[nodiscard]] bool has_room() const noexcept { return written.requests - completed < depth; }
  [[nodiscard, gnu::always_inline]] bool fits(const Request& request) const noexcept {
    return static_cast<std::uint32_t>(request.local.count()) <= max_sge &&
           (!request.is_inline() || request.local.size() <= max_inline_data) &&
           (request.target != nullptr ? request.target->stream < streams : streams == 0);
  }

  /// The card learns of it only at `ring`.
  [[gnu::always_inline]] void write(const Request& request) noexcept {
    const Position position = written;
    const std::uint32_t start = position.blocks * block;
    std::byte* const control = at(start);
    std::uint32_t offset = start + unit;
    std::uint32_t flags = flags_of(request.flags) | common_flags;
    if (request.target != nullptr) {
      store(control + unit, request.target->vector);
      offset += sizeof(mlx5_wqe_av);
      flags |= std::uint32_t{request.target->stream} << 8;
    }
    if (request.is_one_sided()) {
      store(at(offset), mlx5_wqe_raddr_seg{htobe64(request.remote_address), htobe32(request.remote_key), 0});
      offset += unit;
    }
    if (request.is_atomic()) {
      store(at(offset), htobe64(request.swap_or_add));
      if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
        store(at(offset) + offsetof(mlx5_wqe_atomic_seg, compare), htobe64(request.compare));
      offset += unit;
    }
    offset = request.is_inline() ? write_inline(offset, request.local) : write_pointers(offset, request);

    const std::uint32_t size = offset - start;
    store(control, htobe32((position.blocks & 0xffff) << 8 | card_opcode(request.opcode)));
    store(control + 4, htobe32(qp_number << 8 | size / unit));
    store(control + 8, htobe32(flags));
    store(control + 12, request.immediate);
    slot(position.blocks) = {request.id, position.requests + 1};
    written = {position.blocks + (size + block - 1) / block, position.requests + 1};
    latest = control;
  }

  /// Hands the card all that has been written, which must be something.
  [[gnu::always_inline]] void ring() noexcept {
    rung = written;
    before_record();
    store_record(record, rung.blocks & 0xffff);
    std::uint64_t first_word;
    std::memcpy(&first_word, latest, sizeof first_word);
    around_doorbell();
    // One store, so QPs of other threads may share the register. Its two halves take turns.
    *reinterpret_cast<volatile std::uint64_t*>(doorbell + doorbell_half) = first_word;
    around_doorbell();
    doorbell_half ^= doorbell_size;
  }

  std::byte* buffer = nullptr;
  Slot* slots = nullptr;
  __be32* record = nullptr;
  std::byte* doorbell = nullptr;
  const std::byte* latest = nullptr;
  Position written{}, rung{};
  std::uint32_t completed = 0;  ///< requests
  std::uint32_t depth = 0;      ///< 0 until the QP is known to be in RTS
  std::uint32_t byte_mask = 0, block_mask = 0;
  std::uint32_t max_sge = 0, max_inline_data = 0;
  std::uint32_t streams = 0;  ///< 0 unless it is a DC initiator's
  std::uint32_t qp_number = 0;
  std::uint32_t common_flags = 0;
  std::uint32_t doorbell_size = 0, doorbell_half = 0;

 private:
  static constexpr std::uint32_t flags_of(unsigned flags) noexcept {
    return ((flags & IBV_SEND_SIGNALED) != 0 ? MLX5_WQE_CTRL_CQ_UPDATE : 0) |
           ((flags & IBV_SEND_SOLICITED) != 0 ? MLX5_WQE_CTRL_SOLICITED : 0) |
           ((flags & IBV_SEND_FENCE) != 0 ? MLX5_WQE_CTRL_FENCE : 0);
  }

  // Each returns the offset behind what it wrote.

  [[gnu::always_inline]] std::uint32_t write_pointers(std::uint32_t offset,
                                                      const Request& request) const noexcept {
    for (ibv_sge entry : entries_of(request.local)) {
      if (entry.length == 0) continue;  // which would mean 2 GiB
      if (request.is_atomic()) entry.length = sizeof(std::uint64_t);
      store_data_segment(at(offset), entry);
      offset += unit;
    }
    return offset;
  }

  [[gnu::always_inline]] std::uint32_t write_inline(std::uint32_t header, Slices local) const noexcept {
    const auto size = static_cast<std::uint32_t>(local.size());
    if (size == 0) return header;
    store(at(header), htobe32(size | MLX5_INLINE_SEG));
    std::uint32_t offset = header + sizeof(mlx5_wqe_inl_data_seg);
    for (const ibv_sge& entry : entries_of(local)) {
      const auto* bytes = reinterpret_cast<const std::byte*>(entry.addr);
      const std::uint32_t before_end = byte_mask + 1 - (offset & byte_mask);
      if (entry.length <= before_end) [[likely]] {
        std::copy_n(bytes, entry.length, at(offset));
      } else {
        copy_round_end(bytes, entry.length, before_end);
      }
      offset += entry.length;
    }
    return (offset + unit - 1) / unit * unit;
  }

  [[gnu::cold]] void copy_round_end(const std::byte* bytes, std::uint32_t length,
                                    std::uint32_t before_end) const noexcept;
};

}  // namespace verbsmith::detail::direct
