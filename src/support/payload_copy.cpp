#include "support/payload_copy.hpp"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace verbsmith::support {

#if defined(__x86_64__)
namespace {

[[gnu::target("avx2")]] inline void copy_line(std::byte* to, const std::byte* from) noexcept {
  using Half [[gnu::vector_size(cache_line / 2), gnu::aligned(1), gnu::may_alias]] = char;
  for (std::size_t half = 0; half != 2; ++half)
    reinterpret_cast<Half*>(to)[half] = reinterpret_cast<const Half*>(from)[half];
  asm volatile("");  // or the compiler would turn the loops around this back into memcpy
}

}  // namespace

// Loads run ahead by themselves, but stores wait for their lines in turn. Nothing beyond the payload is
// fetched, since the other side of a ring may be at work there.
[[gnu::target("avx2")]] void copy_prefetching(std::byte* to, const std::byte* from,
                                              std::size_t length) noexcept {
  constexpr std::size_t ahead = 2048;
  copy_line(to, from);
  std::size_t done = cache_line - reinterpret_cast<std::uintptr_t>(to) % cache_line;
  for (; done + ahead < length; done += cache_line) {
    __builtin_prefetch(to + done + ahead);
    copy_line(to + done, from + done);
  }
  for (; done + cache_line < length; done += cache_line) copy_line(to + done, from + done);
  copy_line(to + length - cache_line, from + length - cache_line);
}
#endif

// For these lengths glibc may use `rep movsb`. On AMD's processors that runs at a third of its speed
// now and then, when the lines come from another core.
void copy_long(std::byte* to, const std::byte* from, std::size_t length) noexcept {
#if defined(__x86_64__)
  const bool overlaps = to < from + length && from < to + length;
  if (!overlaps && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2"))
    return copy_prefetching(to, from, length);
#endif
  std::memmove(to, from, length);
}

void copy_non_temporally(std::byte* to, const std::byte* from, std::size_t length) noexcept {
#if defined(__x86_64__)
  for (; length >= cache_line; length -= cache_line, to += cache_line, from += cache_line) {
    for (std::size_t offset = 0; offset != cache_line; offset += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + offset),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + offset)));
    }
  }
  _mm_sfence();  // or a later store could be seen first
#endif
  std::memcpy(to, from, length);
}

}  // namespace verbsmith::support
