// What differs between processors.
#pragma once

#include <cstddef>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace verbsmith::soft {

/// True where the processor shows its stores to others in the order in which they were made.
#if defined(__x86_64__)
inline constexpr bool keeps_stores_in_order = true;
#else
inline constexpr bool keeps_stores_in_order = false;
#endif

/// As memcpy to the start of a cache line, but past the caches where the processor can do that.
inline void copy_non_temporally(std::byte* to, const std::byte* from, std::size_t length) noexcept {
#if defined(__x86_64__)
  constexpr std::size_t line = 64;
  for (; length >= line; length -= line, to += line, from += line) {
    for (std::size_t offset = 0; offset != line; offset += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + offset),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + offset)));
    }
  }
  _mm_sfence();  // or a later store could be seen first
#endif
  std::memcpy(to, from, length);
}

/// Each pause takes about 20 ns.
inline void spin_pause(unsigned pauses = 1) noexcept {
  for (; pauses != 0; --pauses) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // `yield` takes no time on most cores
#endif
  }
}

}  // namespace verbsmith::soft
