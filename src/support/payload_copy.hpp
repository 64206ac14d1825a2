// The loops that copy payloads, where the C library's are not the fastest.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace verbsmith::support {

inline constexpr std::size_t cache_line = 64;

/// Below this, the C library is as fast as `copy_long`.
inline constexpr std::size_t long_payload = 2048;

/// As memmove, for at least `long_payload` bytes.
void copy_long(std::byte* to, const std::byte* from, std::size_t length) noexcept;

#if defined(__x86_64__)
/// What `copy_long` uses on AMD's processors, if the two do not overlap.
[[gnu::target("avx2")]] void copy_prefetching(std::byte* to, const std::byte* from,
                                              std::size_t length) noexcept;
#endif

/// As memcpy to the start of a cache line, but past the caches where the processor can do that.
void copy_non_temporally(std::byte* to, const std::byte* from, std::size_t length) noexcept;

/// Starts to fetch the first lines of a payload that is about to be copied, from or to. It is only a hint, so
/// any address will do.
inline void prefetch_payload(std::uint64_t address, std::size_t length) noexcept {
  for (std::size_t offset = 0; offset < std::min(length, long_payload); offset += cache_line)
    __builtin_prefetch(reinterpret_cast<const void*>(address + offset));
}

/// As memmove, but with no call for one or two words.
inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t length) noexcept {
  constexpr std::size_t word = sizeof(std::uint64_t);
  if (length < word || length > 2 * word) {
    if (length >= long_payload) return copy_long(to, from, length);
    if (length != 0) std::memmove(to, from, length);  // an empty payload may have no address
    return;
  }
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  std::memcpy(&first, from, word);
  std::memcpy(&last, from + length - word, word);
  std::memcpy(to, &first, word);
  std::memcpy(to + length - word, &last, word);
}

}  // namespace verbsmith::support
