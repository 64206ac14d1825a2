// Writes the entries of an mlx5 receive queue or SRQ. Not for programs to use.
#pragma once

#include "verbsmith/mlx5/direct/send_ring.hpp"

namespace verbsmith::detail::direct {

/// A QP's receives are used in turn. An SRQ's free entries form a list, whose last is never used.
struct ReceiveRing {
  [[nodiscard]] std::byte* at(std::uint32_t index) const noexcept {
    return buffer + std::size_t{index} * stride;
  }
  /// An SRQ's entry begins with its link.
  template <bool is_shared>
  [[nodiscard]] std::byte* segments(std::uint32_t index) const noexcept {
    return at(index) + (is_shared ? sizeof(mlx5_wqe_srq_next_seg) : 0);
  }

  [[nodiscard]] bool admits(Slices local) const noexcept {
    return posted - completed < depth && static_cast<std::uint32_t>(local.count()) <= max_sge;
  }

  /// The card learns of it only at `ring`.
  template <bool is_shared>
  [[gnu::always_inline]] void write(Slices local, std::uint64_t id) noexcept {
    const std::uint32_t index = is_shared ? head : posted & mask;
    std::byte* place = segments<is_shared>(index);
    const std::byte* const end = at(index) + stride;
    if constexpr (is_shared) head = next_of(index);
    ids[index] = id;
    ++posted;
    for (const ibv_sge& entry : entries_of(local)) {
      if (entry.length == 0) continue;  // which would mean 2 GiB
      store_data_segment(place, entry);
      place += sizeof(mlx5_wqe_data_seg);
    }
    if (place != end) store_data_segment(place, {0, 0, MLX5_INVALID_LKEY});
  }

  void ring() const noexcept {
    const std::uint32_t count = posted & 0xffff;
    before_record();
    store_record(record, count);
  }

  /// The entry that a completion stands for. Only an SRQ's has the right `counter`.
  [[nodiscard]] std::uint32_t index_of(std::uint16_t counter) const noexcept {
    return is_linked ? counter : completed & mask;
  }
  /// Frees it, and returns its id.
  std::uint64_t release(std::uint32_t index) noexcept {
    ++completed;
    if (is_linked) {
      store(at(tail) + offsetof(mlx5_wqe_srq_next_seg, next_wqe_index), htobe16(index));
      tail = index;
    }
    return ids[index];
  }

  [[nodiscard]] std::uint32_t next_of(std::uint32_t index) const noexcept {
    __be16 next;
    std::memcpy(&next, at(index) + offsetof(mlx5_wqe_srq_next_seg, next_wqe_index), sizeof next);
    return be16toh(next);
  }

  std::byte* buffer = nullptr;
  std::uint64_t* ids = nullptr;
  __be32* record = nullptr;
  std::uint32_t posted = 0, completed = 0;
  std::uint32_t depth = 0;  ///< of a QP's: 0 until it is known to be past RESET
  std::uint32_t stride = 0, max_sge = 0;
  std::uint32_t mask = 0;            ///< of a QP's
  std::uint32_t head = 0, tail = 0;  ///< of an SRQ's
  bool is_linked = false;
};

}  // namespace verbsmith::detail::direct
