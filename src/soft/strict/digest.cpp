#include "soft/strict/digest.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace verbsmith::soft::strict {
namespace {

std::uint64_t digest_one_by_one(Range words) noexcept {
  std::uint64_t sum = 0;
  for (; words.start != words.end; words.start += digest_word)
    sum += digest_of_word(words.start, ~std::uint64_t{0});
  return sum;
}

#ifdef __x86_64__
constexpr std::uintptr_t avx2_step = 128;

/// The size must be a multiple of the step.
[[gnu::target("avx2"), gnu::no_sanitize_address, gnu::no_sanitize_thread]] std::uint64_t digest_with_avx2(
    Range steps) noexcept {
  using Lanes [[gnu::vector_size(32), gnu::aligned(digest_word), gnu::may_alias]] = std::uint64_t;
  constexpr std::uintptr_t prefetch_distance = 1024;
  Lanes keys = (Lanes{0, 8, 16, 24} * digest_multiplier) + steps.start * digest_multiplier;
  Lanes sums{};
  const bool prefetches = steps.size() > 8 * prefetch_distance;
  for (; steps.start != steps.end; steps.start += avx2_step) {
    if (prefetches) {
      __builtin_prefetch(reinterpret_cast<const void*>(steps.start + prefetch_distance));
      __builtin_prefetch(reinterpret_cast<const void*>(steps.start + prefetch_distance + avx2_step / 2));
    }
#pragma GCC unroll 4
    for (std::uintptr_t offset = 0; offset != avx2_step; offset += sizeof(Lanes)) {
      const auto keyed =
          reinterpret_cast<__m256i>(*reinterpret_cast<const Lanes*>(steps.start + offset) ^ keys);
      sums += reinterpret_cast<Lanes>(
          _mm256_mul_epu32(keyed, _mm256_shuffle_epi32(keyed, _MM_SHUFFLE(2, 3, 0, 1))));
      keys += sizeof(Lanes) * digest_multiplier;
    }
  }
  return sums[0] + sums[1] + sums[2] + sums[3];
}
#endif

}  // namespace

std::uint64_t digest_of_words(Range words) noexcept {
#ifdef __x86_64__
  if (words.size() >= avx2_step && __builtin_cpu_supports("avx2")) {
    const std::uintptr_t rest = words.end - words.size() % avx2_step;
    return digest_with_avx2({words.start, rest}) + digest_one_by_one({rest, words.end});
  }
#endif
  return digest_one_by_one(words);
}

}  // namespace verbsmith::soft::strict
