// One direction of a link: a single-producer ring in memory that two processes share. Each end keeps
// its own positions and takes no address from the other, so a peer's garbage stays inside the ring.
#pragma once

#include <array>
#include <atomic>

#include "soft/link/wire.hpp"

namespace verbsmith::soft {

struct RingMemory {
  /// A small packet arrives in the very cache line that the reader watches.
  struct alignas(128) Slot {
    std::atomic<std::uint32_t> stamp;  ///< the packet's position plus one, written last
    Header header;
    std::array<std::byte, 72> payload;
  };

  static constexpr std::uint32_t slot_count = 512;
  static constexpr std::uint32_t bulk_size = 16 * max_fragment;

  static constexpr bool is_bulk(std::uint32_t length) noexcept { return length > sizeof(Slot::payload); }

  /// Where in the stream of bulk bytes a payload starts. Payloads never wrap.
  static constexpr std::uint32_t bulk_start(std::uint32_t position, std::uint32_t length) noexcept {
    const std::uint32_t to_end = bulk_size - position % bulk_size;
    return length <= to_end ? position : position + to_end;
  }

  static constexpr std::uint32_t bulk_end(std::uint32_t position, std::uint32_t length) noexcept {
    return bulk_start(position, length) + ((length + 63) & ~63U);
  }

  std::byte* payload(std::uint32_t slot, std::uint32_t bulk_position, std::uint32_t length) noexcept {
    return is_bulk(length) ? &bulk[bulk_start(bulk_position, length) % bulk_size]
                           : slots[slot % slot_count].payload.data();
  }

  alignas(128) std::atomic<std::uint32_t> slots_read;
  std::atomic<std::uint32_t> bulk_read;
  /// Set while the reader will look again by itself: it is polling, or its bell has been rung.
  alignas(128) std::atomic<std::uint32_t> attended;
  alignas(128) std::atomic<std::uint32_t> writer_waiting;
  std::array<Slot, slot_count> slots;
  std::array<std::byte, bulk_size> bulk;
};

static_assert(sizeof(RingMemory::Slot) == 128);

class RingWriter {
 public:
  explicit RingWriter(RingMemory& memory) noexcept : memory_(memory) {}

  /// Looks at the reader's cache line only when the room known so far is used up.
  [[nodiscard]] bool has_room(std::uint32_t length) noexcept {
    if (fits(length)) return true;
    slots_read_ = memory_.slots_read.load(std::memory_order_acquire);
    bulk_read_ = memory_.bulk_read.load(std::memory_order_acquire);
    return fits(length);
  }

  /// Where the next packet's payload goes.
  [[nodiscard]] std::byte* payload(std::uint32_t length) noexcept {
    return memory_.payload(slots_written_, bulk_written_, length);
  }

  void commit(const Header& header) noexcept {
    auto& slot = memory_.slots[slots_written_ % RingMemory::slot_count];
    slot.header = header;
    if (RingMemory::is_bulk(header.length))
      bulk_written_ = RingMemory::bulk_end(bulk_written_, header.length);
    slot.stamp.store(++slots_written_, std::memory_order_release);
  }

  [[nodiscard]] std::uint32_t written() const noexcept { return slots_written_; }
  [[nodiscard]] std::uint32_t read() const noexcept {
    return memory_.slots_read.load(std::memory_order_acquire);
  }

  void set_waiting(bool waiting) noexcept {
    memory_.writer_waiting.store(waiting, std::memory_order_relaxed);
  }

  /// True if the reader's bell must be rung. It is rung once until the reader rests again.
  [[nodiscard]] bool claim_bell() noexcept {
    return memory_.attended.load(std::memory_order_relaxed) == 0 && memory_.attended.exchange(1) == 0;
  }

 private:
  [[nodiscard]] bool fits(std::uint32_t length) const noexcept {
    return slots_written_ - slots_read_ < RingMemory::slot_count &&
           (!RingMemory::is_bulk(length) ||
            RingMemory::bulk_end(bulk_written_, length) - bulk_read_ <= RingMemory::bulk_size);
  }

  RingMemory& memory_;
  std::uint32_t slots_written_ = 0;
  std::uint32_t bulk_written_ = 0;
  std::uint32_t slots_read_ = 0;
  std::uint32_t bulk_read_ = 0;
};

class RingReader {
 public:
  explicit RingReader(RingMemory& memory) noexcept : memory_(memory) {}

  [[nodiscard]] bool has_packet() const noexcept {
    return next().stamp.load(std::memory_order_acquire) == slots_read_ + 1;
  }

  [[nodiscard]] Header header() const noexcept { return next().header; }

  /// `length` must not be above max_fragment.
  [[nodiscard]] Bytes payload(std::uint32_t length) const noexcept {
    return {memory_.payload(slots_read_, bulk_read_, length), length};
  }

  void advance(std::uint32_t length) noexcept {
    if (RingMemory::is_bulk(length)) bulk_read_ = RingMemory::bulk_end(bulk_read_, length);
    ++slots_read_;
  }

  /// Gives the room of the packets read so far back to the writer.
  void release() noexcept {
    memory_.bulk_read.store(bulk_read_, std::memory_order_release);
    memory_.slots_read.store(slots_read_, std::memory_order_release);
  }

  [[nodiscard]] bool writer_waiting() const noexcept {
    return memory_.writer_waiting.load(std::memory_order_relaxed) != 0;
  }

  void set_attended(bool attended) noexcept {
    // The writer reads this line after every post, so leave it shared unless it changes.
    if ((memory_.attended.load(std::memory_order_relaxed) != 0) != attended) {
      memory_.attended.store(attended, std::memory_order_relaxed);
    }
  }

 private:
  [[nodiscard]] const RingMemory::Slot& next() const noexcept {
    return memory_.slots[slots_read_ % RingMemory::slot_count];
  }

  RingMemory& memory_;
  std::uint32_t slots_read_ = 0;
  std::uint32_t bulk_read_ = 0;
};

}  // namespace verbsmith::soft
