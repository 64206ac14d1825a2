#include "soft/wire/ethernet/internet_sum.hpp"

#include <cstring>

namespace verbsmith::soft {
namespace {

using Bytes = std::span<const std::byte>;

// The compiler maps the first to SSE2, to NEON or else to plain code.
using NarrowLanes = std::uint64_t __attribute__((vector_size(16)));
using WideLanes = std::uint64_t __attribute__((vector_size(32)));

/// Reads bytes in order, and with `copies` writes them to `to` as well.
template <bool copies>
struct Reader {
  Bytes rest;
  std::byte* to;

  template <typename Word>
  [[gnu::always_inline]] void read(Word& word) {
    std::memcpy(&word, rest.data(), sizeof word);
    rest = rest.subspan(sizeof word);
    if constexpr (copies) {
      std::memcpy(to, &word, sizeof word);
      to += sizeof word;
    }
  }

  template <typename Word>
  [[gnu::always_inline]] bool try_read(Word& word) {
    if (rest.size() < sizeof word) return false;
    read(word);
    return true;
  }
};

template <typename Lanes, bool copies>
[[gnu::always_inline]] inline std::uint64_t sum_in(Bytes bytes, std::byte* to) {
  Reader<copies> reader{bytes, to};
  Lanes whole{};
  Lanes upper{};
#pragma GCC unroll 4
  for (std::size_t count = bytes.size() / sizeof(Lanes); count != 0; --count) {
    Lanes words{};
    reader.read(words);
    whole += words;
    upper += words >> 32U;
  }
  // Taking the upper words out of the wrapped sum leaves the exact sum of the lower ones.
  const Lanes lanes = whole - (upper << 32U) + upper;
  std::uint64_t total = 0;
  for (std::size_t lane = 0; lane < sizeof lanes / sizeof total; ++lane) total += lanes[lane];

  for (std::uint32_t word = 0; reader.try_read(word);) total += word;
  if (std::uint16_t half = 0; reader.try_read(half)) total += half;
  if (std::uint8_t last = 0; reader.try_read(last)) total += htobe16(last << 8U);
  return total;
}

#if defined(__x86_64__)
template <bool copies>
[[gnu::target("avx2")]] std::uint64_t sum_with_avx2(Bytes bytes, std::byte* to) {
  return sum_in<WideLanes, copies>(bytes, to);
}
#endif

template <bool copies>
std::uint64_t sum(Bytes bytes, std::byte* to) {
#if defined(__x86_64__)
  constexpr std::size_t worthwhile = 128;
  if (bytes.size() >= worthwhile && __builtin_cpu_supports("avx2")) return sum_with_avx2<copies>(bytes, to);
#endif
  return sum_in<NarrowLanes, copies>(bytes, to);
}

}  // namespace

InternetSum& InternetSum::add(Bytes bytes) noexcept {
  total_ += sum<false>(bytes, nullptr);
  return *this;
}

InternetSum& InternetSum::add_and_copy(Bytes bytes, std::byte* to) noexcept {
  total_ += sum<true>(bytes, to);
  return *this;
}

}  // namespace verbsmith::soft
