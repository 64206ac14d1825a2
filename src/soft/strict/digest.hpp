// A checksum of memory that is a sum over its aligned words, each mixed with its address. So when the device
// writes a part, that part alone can be taken out and put in again, which no usual hash allows.
#pragma once

#include <bit>
#include <cstdint>

#include "soft/strict/range_index.hpp"

namespace verbsmith::soft::strict {

inline constexpr std::uintptr_t digest_word = sizeof(std::uint64_t);
inline constexpr std::uint64_t digest_multiplier = 0x9e3779b97f4a7c15;

/// Reads the whole word, which a sanitizer would object to at the ends of a buffer.
[[gnu::no_sanitize_address, gnu::no_sanitize_thread]] inline std::uint64_t digest_of_word(
    std::uintptr_t address, std::uint64_t mask) noexcept {
  using Word [[gnu::may_alias]] = std::uint64_t;
  const std::uint64_t word = *reinterpret_cast<const Word*>(address) & mask;
  const std::uint64_t keyed = word ^ (address * digest_multiplier);
  return (keyed & 0xffffffff) * (keyed >> 32);
}

/// Both ends must be aligned.
std::uint64_t digest_of_words(Range words) noexcept;

/// The range must not be empty.
inline std::uint64_t digest_of(Range range) noexcept {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::uint64_t all = ~std::uint64_t{0};
  const std::uintptr_t first = range.start & -digest_word;
  const std::uintptr_t last = (range.end - 1) & -digest_word;
  const std::uint64_t head = all << (range.start - first) * 8;
  const std::uint64_t tail = all >> (last + digest_word - range.end) * 8;
  if (first == last) return digest_of_word(first, head & tail);
  if ((head & tail) == all) return digest_of_words(range);
  return digest_of_word(first, head) + digest_of_words({first + digest_word, last}) +
         digest_of_word(last, tail);
}

}  // namespace verbsmith::soft::strict
