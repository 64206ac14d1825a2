// A queue's buffer and doorbell record, which lie in the application's memory and may hold anything. The card
// reads them once each, and keeps its own counters.
#pragma once

#include <endian.h>

#include <atomic>
#include <bit>
#include <cstring>

#include "card/card.hpp"
#include "soft/os/user_memory.hpp"

namespace verbsmith::card::mlx5 {

template <typename Segment>
Segment load(const std::byte* place) noexcept {
  Segment segment;
  std::memcpy(&segment, place, sizeof segment);
  return segment;
}

class Ring {
 public:
  Ring() = default;
  /// Refuses memory that is not there, and a count that is no power of two. A count of 0 gives no ring.
  Ring(std::uint64_t address, std::uint64_t count, unsigned log_entry_size)
      : data_(reinterpret_cast<std::byte*>(address)),
        count_(static_cast<std::uint32_t>(count)),
        shift_(log_entry_size) {
    constexpr std::uint64_t most_entries = 1 << 24;
    constexpr unsigned largest_log_size = 10;
    if (count == 0) return;
    if (!std::has_single_bit(count) || count > most_entries || log_entry_size > largest_log_size)
      refuse(EINVAL, "a ring cannot have {} entries of 2^{} bytes", count, log_entry_size);
    if (address % 64 != 0) refuse(EINVAL, "the ring at {:#x} is not aligned", address);
    check_mapped(address, size(), true);
  }

  [[nodiscard]] std::uint32_t count() const noexcept { return count_; }
  [[nodiscard]] std::size_t entry_size() const noexcept { return std::size_t{1} << shift_; }
  [[nodiscard]] std::size_t size() const noexcept { return count_ == 0 ? 0 : std::size_t{count_} << shift_; }
  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  /// `position` counts on for ever.
  [[nodiscard]] std::byte* at(std::uint32_t position) const noexcept {
    return data_ + (std::size_t{position & (count_ - 1)} << shift_);
  }
  /// For the entry that is written next. The provider's locks and fences would wait for its cache line.
  void prefetch(std::uint32_t position) const noexcept { __builtin_prefetch(at(position), 1); }

 private:
  std::byte* data_ = nullptr;
  std::uint32_t count_ = 0;
  unsigned shift_ = 0;
};

/// One word of a doorbell record.
class Doorbell {
 public:
  Doorbell() = default;
  /// Refuses memory that is not there.
  Doorbell(std::uint64_t record, unsigned word) : word_(reinterpret_cast<std::uint32_t*>(record) + word) {
    if (record % sizeof *word_ != 0) refuse(EINVAL, "the doorbell record at {:#x} is not aligned", record);
    check_mapped(record + word * sizeof *word_, sizeof *word_, true);
  }

  [[nodiscard]] std::uint32_t read() const noexcept {
    return be32toh(std::atomic_ref(*word_).load(std::memory_order_acquire));
  }
  void write(std::uint32_t value) const noexcept { std::atomic_ref(*word_).store(htobe32(value)); }

 private:
  std::uint32_t* word_ = nullptr;
};

/// What the engine carries from an entry to its completion, as the request's id.
struct EntryId {
  /// In place of a user index, for a receive of an SRQ that several QPs share.
  static constexpr std::uint32_t of_the_qp = ~0U;

  static EntryId of(std::uint64_t id) noexcept { return std::bit_cast<EntryId>(id); }
  [[nodiscard]] std::uint64_t packed() const noexcept { return std::bit_cast<std::uint64_t>(*this); }

  std::uint16_t counter;
  std::uint8_t opcode;
  bool is_send;
  std::uint32_t user_index;
};

/// In a data segment, as libmlx5's DMA copy has it.
constexpr std::uint32_t length_of_segment(std::uint32_t byte_count) noexcept {
  return byte_count == 0 ? 1U << 31 : byte_count;
}

}  // namespace verbsmith::card::mlx5
