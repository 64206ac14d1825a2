// One direction of a link: a single-producer ring in memory that two processes share. Each end keeps
// its own positions and takes no address from the other, so a peer's garbage stays inside the ring.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "soft/wire/packet.hpp"
#include "support/payload_copy.hpp"

namespace verbsmith::soft {

/// A single-copy transfer takes a fragment's room, which bounds how much can queue ahead of a small packet.
constexpr std::uint32_t ring_room(const Header& header) noexcept {
  return header.has(Header::single_copy) ? max_fragment : header.length;
}

/// An ACK, small enough to be piggybacked on another packet or to be read in one piece.
struct CompactAck {
  static constexpr std::uint32_t present = 1U << 31;

  static CompactAck of(const Header& ack) noexcept {
    return {ack.destination, present | static_cast<std::uint32_t>(ack.service) << 24 | ack.psn};
  }

  [[nodiscard]] Header header() const noexcept {
    return {.type = PacketType::acknowledge,
            .service = static_cast<Service>((word & ~present) >> 24),
            .destination = destination,
            .psn = word & psn_mask};
  }

  explicit operator bool() const noexcept { return word != 0; }

  std::uint32_t destination;
  std::uint32_t word;
};

struct RingMemory {
  /// A small packet arrives in the very cache line that the reader watches.
  struct alignas(128) Slot {
    std::atomic<std::uint32_t> stamp;  ///< the packet's position plus one, written last
    std::uint32_t piggybacked_ack;     ///< a CompactAck's `word` for the same QP, or 0
    Header header;
    std::array<std::byte, 72> payload;
  };

  /// Unless it sleeps, the reader will look again by itself.
  enum class ReaderState : std::uint32_t { sleeping, woken, polling };

  static constexpr std::uint32_t slot_count = 512;
  static constexpr std::uint32_t fragment_count = 16;
  static constexpr std::uint32_t bulk_size = fragment_count * max_fragment;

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
  std::atomic<std::uint32_t> slots_begun;  ///< ahead of `slots_read` while a long copy is under way
  alignas(128) std::atomic<ReaderState> reader_state;
  std::atomic<std::uint32_t> refuses_single_copy;
  std::atomic<std::uint32_t> favours_single_copy;  ///< a hint, which either end may ignore
  alignas(128) std::atomic<std::uint32_t> writer_waiting;
  /// The ACK that the writer is delaying. The reader looks here only when it has waited
  /// long, so the line stays with the writer, and yet the writer's death or silence loses nothing.
  alignas(128) std::atomic<std::uint64_t> delayed_ack;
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

  [[nodiscard]] const void* next_slot() const noexcept {
    return &memory_.slots[slots_written_ % RingMemory::slot_count];
  }

  /// Where the next packet's payload goes.
  [[nodiscard]] std::byte* payload(std::uint32_t length) noexcept {
    return memory_.payload(slots_written_, bulk_written_, length);
  }

  void commit(const Header& header, std::uint32_t piggybacked_ack = 0) noexcept {
    auto& slot = memory_.slots[slots_written_ % RingMemory::slot_count];
    slot.piggybacked_ack = piggybacked_ack;
    // By member, so that the header is built right here. Copying it from the stack would have to wait for
    // the narrow stores that made it.
    const auto& [type, service, flags, mtu, destination, psn, length, total, offset, immediate, key, address,
                 source, srq] = header;
    slot.header = {type,  service, flags,     mtu, destination, psn,    length,
                   total, offset,  immediate, key, address,     source, srq};
    if (RingMemory::is_bulk(ring_room(header))) {
      bulk_written_ = RingMemory::bulk_end(bulk_written_, ring_room(header));
      if (bulk_touched_ < RingMemory::bulk_size && bulk_written_ > bulk_touched_) [[unlikely]]
        touch_pages();
    }
    slot.stamp.store(++slots_written_, std::memory_order_release);
    if (slots_written_ % slots_claimed_at_once == 0) claim_cache_lines();
  }

  void publish_delayed_ack(CompactAck ack) noexcept {
    memory_.delayed_ack.store(std::bit_cast<std::uint64_t>(ack), std::memory_order_release);
  }

  /// False if the reader has taken it.
  bool retract_delayed_ack() noexcept { return memory_.delayed_ack.exchange(0) != 0; }

  [[nodiscard]] bool is_awake() const noexcept { return reader_state() != ReaderState::sleeping; }
  [[nodiscard]] bool is_polled() const noexcept { return reader_state() == ReaderState::polling; }
  [[nodiscard]] bool allows_single_copy() const noexcept {
    return memory_.refuses_single_copy.load(std::memory_order_relaxed) == 0;
  }

  [[nodiscard]] bool reader_favours_single_copy() const noexcept {
    return memory_.favours_single_copy.load(std::memory_order_relaxed) != 0;
  }

  [[nodiscard]] bool has_all_pages() const noexcept { return bulk_touched_ == RingMemory::bulk_size; }
  [[nodiscard]] std::uint32_t written() const noexcept { return slots_written_; }
  [[nodiscard]] std::uint32_t read() const noexcept {
    return memory_.slots_read.load(std::memory_order_acquire);
  }

  [[nodiscard]] bool reader_is_copying() const noexcept {
    return memory_.slots_begun.load(std::memory_order_relaxed) == read() + 1;
  }

  void set_waiting(bool waiting) noexcept {
    memory_.writer_waiting.store(waiting, std::memory_order_relaxed);
  }

  /// True if the reader's doorbell must be rung. It is rung once until the reader sleeps again.
  [[nodiscard]] bool claim_doorbell() noexcept {
    auto sleeping = ReaderState::sleeping;
    return !is_awake() && memory_.reader_state.compare_exchange_strong(sleeping, ReaderState::woken);
  }

 private:
  using ReaderState = RingMemory::ReaderState;
  static constexpr std::uint32_t slots_claimed_at_once = 8;

  /// Taking a slot's cache line from the reader's core is most of a small packet's cost. Stores that follow
  /// each other closely wait for their lines together, so this writes to several later slots.
  void claim_cache_lines() noexcept {
    const std::uint32_t first = slots_written_ + slots_claimed_at_once;
    const auto are_free = [&] {
      return first + slots_claimed_at_once - slots_read_ <= RingMemory::slot_count;
    };
    if (!are_free()) slots_read_ = read();
    if (!are_free()) return;
    for (auto& slot : std::span(memory_.slots).subspan(first % RingMemory::slot_count, slots_claimed_at_once))
      slot.piggybacked_ack = 0;
  }

  /// In the first lap, a page fault on each side would come every few packets. The pages that exist when the
  /// reader takes one are mapped for it together.
  [[gnu::noinline]] void touch_pages() noexcept {
    constexpr std::uint32_t page = 4096;
    constexpr std::uint32_t step = 16 * page;
    bulk_touched_ = std::min((bulk_written_ / step + 1) * step, RingMemory::bulk_size);
    for (std::uint32_t place = bulk_written_; place < bulk_touched_; place += page) memory_.bulk[place] = {};
  }

  [[nodiscard]] ReaderState reader_state() const noexcept {
    return memory_.reader_state.load(std::memory_order_relaxed);
  }

  [[nodiscard]] bool fits(std::uint32_t length) const noexcept {
    return slots_written_ - slots_read_ < RingMemory::slot_count &&
           (!RingMemory::is_bulk(length) ||
            RingMemory::bulk_end(bulk_written_, length) - bulk_read_ <= RingMemory::bulk_size);
  }

  RingMemory& memory_;
  std::uint32_t slots_written_ = 0;
  std::uint32_t bulk_written_ = 0;
  std::uint32_t bulk_touched_ = 0;
  std::uint32_t slots_read_ = 0;
  std::uint32_t bulk_read_ = 0;
};

class RingReader {
 public:
  explicit RingReader(RingMemory& memory) noexcept : memory_(memory) {}

  [[nodiscard]] bool has_packet() const noexcept {
    return next().stamp.load(std::memory_order_acquire) == slots_read_ + 1;
  }

  [[nodiscard]] std::uint32_t bulk_position() const noexcept { return bulk_read_; }
  [[nodiscard]] Header header() const noexcept { return next().header; }
  [[nodiscard]] std::uint32_t piggybacked_ack() const noexcept { return next().piggybacked_ack; }

  [[nodiscard]] bool has_delayed_ack() const noexcept {
    return memory_.delayed_ack.load(std::memory_order_relaxed) != 0;
  }

  CompactAck take_delayed_ack() noexcept {
    if (!has_delayed_ack()) return {};
    return std::bit_cast<CompactAck>(memory_.delayed_ack.exchange(0));
  }

  /// Starts to fetch a later slot. Only for a reader that is behind: else it takes the line from the writer.
  void prefetch(std::uint32_t ahead) const noexcept {
    __builtin_prefetch(&memory_.slots[(slots_read_ + ahead) % RingMemory::slot_count]);
  }

  /// Starts to fetch what the packet after this one will copy, if it has come: payloads of a few lines end
  /// before the processor has noticed them. This one has `length` bytes.
  void prefetch_next_payload(std::uint32_t length) const noexcept {
    const auto& slot = memory_.slots[(slots_read_ + 1) % RingMemory::slot_count];
    if (slot.stamp.load(std::memory_order_acquire) != slots_read_ + 2) return;
    const Header header = slot.header;
    if (header.type == PacketType::read || header.type == PacketType::write)
      support::prefetch_payload(header.address + header.offset, header.total - header.offset);
    if (!RingMemory::is_bulk(header.length) || header.length > max_fragment) return;
    const std::uint32_t position =
        RingMemory::is_bulk(length) ? RingMemory::bulk_end(bulk_read_, length) : bulk_read_;
    support::prefetch_payload(reinterpret_cast<std::uintptr_t>(memory_.payload(0, position, header.length)),
                              header.length);
  }

  void refuse_single_copy() noexcept { memory_.refuses_single_copy.store(1, std::memory_order_relaxed); }

  void favour_single_copy(bool favours) noexcept {
    memory_.favours_single_copy.store(favours ? 1 : 0, std::memory_order_relaxed);
  }

  /// `length` must not be above max_fragment.
  [[nodiscard]] Bytes payload(std::uint32_t length) const noexcept {
    return {memory_.payload(slots_read_, bulk_read_, length), length};
  }

  void begin_long_copy() noexcept {
    release();
    memory_.slots_begun.store(slots_read_ + 1, std::memory_order_relaxed);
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

  void set_polling(bool polling) noexcept {
    const auto state = polling ? RingMemory::ReaderState::polling : RingMemory::ReaderState::sleeping;
    // The writer reads this line after every post, so leave it shared unless it changes.
    if (memory_.reader_state.load(std::memory_order_relaxed) != state) {
      memory_.reader_state.store(state, std::memory_order_relaxed);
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
