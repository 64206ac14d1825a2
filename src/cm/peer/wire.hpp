// What two peers say to each other. All numbers are little-endian.
//
// A message travels in fragments, each a send that fills at most one of the receiver's slots. A fragment
// costs a credit, which its receiver returns once the slot is posted again, so no send ever finds no receive.
//
// Slots are small, so a receiver of long messages offers a landing area, if the greeting says that the sender
// knows of those. The sender writes to its parts in turn, and tells of each in a send. A part costs so many
// credits that they run out before one is written again that has not been read.
#pragma once

#include <endian.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

namespace verbsmith::detail::wire {

/// The credits of each side.
constexpr unsigned window = 64;
/// Fewer credits than this wait for a fragment to ride on.
constexpr unsigned credit_batch = 16;
/// Returning credits, offering a landing area and saying goodbye cost none, so they have slots of their own.
constexpr unsigned receive_slots = window + window / credit_batch + 2;
constexpr unsigned credits_per_part = 8;
constexpr unsigned parts = window / credits_per_part;
constexpr std::size_t smallest_slot = 64;
constexpr std::uint64_t longest_message = (std::uint64_t{1} << 48) - 1;

/// How far apart the parts lie, by the smaller of the two sides' slots.
constexpr std::size_t part_spacing(std::size_t slot_size) noexcept { return credits_per_part * slot_size; }
/// As much as fragments would carry for those credits, which leaves the sender's slots room for a header.
constexpr std::size_t part_size(std::size_t slot_size) noexcept { return part_spacing(slot_size) - 64; }

inline std::uint64_t load(const std::byte* from) noexcept {
  std::uint64_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return le64toh(word);
}

inline void store(std::byte* to, std::uint64_t word) noexcept {
  word = htole64(word);
  std::memcpy(to, &word, sizeof word);
}

/// The private data of the request, and of the acceptance.
struct Greeting {
  static constexpr std::uint32_t magic = 0x31505356;  // "VSP1"
  /// The first release ends here. InfiniBand pads its greeting with zeros.
  static constexpr std::size_t shortest = 16;
  static constexpr std::uint64_t knows_landing_areas = 1;
  static constexpr std::uint64_t knows_notices = 2;
  using Bytes = std::array<std::byte, 24>;

  std::uint32_t slot_size = 0;
  std::uint64_t max_message_size = 0;
  /// Bits that a side does not know mean nothing to it.
  std::uint64_t features = 0;

  [[nodiscard]] Bytes to_bytes() const noexcept {
    Bytes bytes;
    store(bytes.data(), magic | std::uint64_t{slot_size} << 32);
    store(&bytes[8], max_message_size);
    store(&bytes[shortest], features);
    return bytes;
  }

  [[nodiscard]] static std::optional<Greeting> from_bytes(std::span<const std::byte> bytes) noexcept {
    if (bytes.size() < shortest) return std::nullopt;
    const std::uint64_t first = load(bytes.data());
    const Greeting greeting{static_cast<std::uint32_t>(first >> 32), load(&bytes[8]),
                            bytes.size() < sizeof(Bytes) ? 0 : load(&bytes[shortest])};
    if (static_cast<std::uint32_t>(first) != magic || greeting.slot_size < smallest_slot) return std::nullopt;
    return greeting;
  }
};

/// Begins the private data of a rejection, whose rest is the reason.
constexpr std::string_view excuse = "the server cannot take it: ";

enum class Kind : std::uint8_t {
  first = 1,  ///< begins a message, and abandons one that is unfinished
  next,
  credits,
  goodbye,
  landing_area,  ///< its payload is the area's RemoteSlice
  landed,        ///< the message goes on in the next part of the landing area, which is full
  notice,        ///< like `first`, for a message that follows rows
};

/// The start of each send.
struct Header {
  static constexpr std::size_t size = 8;

  Kind kind{};
  std::uint8_t credits = 0;
  std::uint64_t message_size = 0;

  void put(std::byte* to) const noexcept {
    store(to, static_cast<std::uint64_t>(kind) | std::uint64_t{credits} << 8 | message_size << 16);
  }

  [[nodiscard]] static Header at(const std::byte* from) noexcept {
    const std::uint64_t word = load(from);
    return {static_cast<Kind>(word & UINT8_MAX), static_cast<std::uint8_t>(word >> 8), word >> 16};
  }
};

}  // namespace verbsmith::detail::wire
