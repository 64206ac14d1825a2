// A copy of one entry of a send queue, and the reading of its segments in turn.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstring>
#include <string>

#include "card/mlx5/ring.hpp"

namespace verbsmith::card::mlx5 {

/// Thrown for an entry that the card cannot carry out.
struct BadEntry {
  ibv_wc_status status;
  std::string problem;
};

template <typename... Arguments>
[[noreturn, gnu::cold]] void reject(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  throw BadEntry{IBV_WC_LOC_QP_OP_ERR, support::format(pattern, std::forward<Arguments>(arguments)...)};
}

class Wqe {
 public:
  static constexpr std::size_t unit = 16;
  static constexpr std::size_t max_size = 63 * unit;

  static constexpr std::size_t whole_units(std::size_t size) noexcept {
    return (size + unit - 1) / unit * unit;
  }

  /// Copies the entry that begins at that block, as far as the ring is long.
  Wqe(const Ring& ring, std::uint16_t counter) noexcept
      : counter_(counter) {  // NOLINT: `bytes_` is filled here
    std::memcpy(bytes_.data(), ring.at(counter), MLX5_SEND_WQE_BB);
    std::memcpy(&control_, bytes_.data(), sizeof control_);
    size_ = (be32toh(control_.qpn_ds) & 0x3f) * unit;
    for (std::uint32_t block = 1; block < blocks(); ++block)
      std::memcpy(&bytes_[std::size_t{block} * MLX5_SEND_WQE_BB], ring.at(counter + block), MLX5_SEND_WQE_BB);
  }

  [[nodiscard]] std::uint16_t counter() const noexcept { return counter_; }
  [[nodiscard]] const mlx5_wqe_ctrl_seg& control() const noexcept { return control_; }
  [[nodiscard]] std::uint8_t opcode() const noexcept { return be32toh(control_.opmod_idx_opcode) & 0xff; }
  [[nodiscard]] std::uint8_t modifier() const noexcept { return be32toh(control_.opmod_idx_opcode) >> 24; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::uint32_t blocks() const noexcept {
    return std::max<std::uint32_t>((size_ + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB, 1);
  }

  /// Of the next segment, from the entry's start.
  [[nodiscard]] std::size_t offset() const noexcept { return offset_; }
  [[nodiscard]] bool is_at_end() const noexcept { return offset_ >= size_; }
  [[nodiscard]] const std::byte* at(std::size_t offset) const noexcept { return &bytes_[offset]; }

  // These throw a BadEntry past its end. `what` names the segment.

  template <typename Segment>
  [[nodiscard]] Segment peek(const char* what, std::size_t size = sizeof(Segment)) const {
    require(size, what);
    Segment segment{};
    std::memcpy(static_cast<void*>(&segment), at(offset_), size);
    return segment;
  }
  template <typename Segment>
  Segment take(const char* what, std::size_t size = sizeof(Segment)) {
    const auto segment = peek<Segment>(what, size);
    skip(size, what);
    return segment;
  }
  /// To the next whole unit.
  void skip(std::size_t size, const char* what) {
    require(size, what);
    offset_ += whole_units(size);
  }

  /// For the error log.
  [[nodiscard]] std::string describe() const;

 private:
  void require(std::size_t size, const char* what) const {
    if (offset_ + size > size_)
      reject("it ends within its {}, which needs {} bytes from byte {} on", what, size, offset_);
  }

  std::array<std::byte, max_size + unit> bytes_;
  mlx5_wqe_ctrl_seg control_;
  std::size_t size_;
  std::size_t offset_ = sizeof(mlx5_wqe_ctrl_seg);
  std::uint16_t counter_;
};

}  // namespace verbsmith::card::mlx5
