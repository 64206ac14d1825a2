#include "support/payload_copy.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <vector>

namespace verbsmith::support {
namespace {

TEST(PayloadCopy, ActsAsMemmoveAtAnyLengthAlignmentAndOverlap) {
  std::mt19937 random(1);
  std::vector<std::byte> before(8 * long_payload);
  std::ranges::generate(before, [&] { return static_cast<std::byte>(random()); });
  for (const std::size_t base : {std::size_t{0}, long_payload - 2, 3 * long_payload}) {
    for (std::size_t length = base; length < base + 2 * cache_line + 3; ++length) {
      const std::size_t from = random() % cache_line + cache_line;
      for (const std::size_t to :
           {from - 1, from + 1, from + length, 4 * long_payload + random() % cache_line}) {
        std::vector actual = before;
        std::vector expected = before;
        copy_bytes(&actual[to], &actual[from], length);
        std::memmove(&expected[to], &expected[from], length);
        ASSERT_EQ(std::memcmp(actual.data(), expected.data(), actual.size()), 0)
            << length << " bytes from " << from << " to " << to;
      }
    }
  }
}

#if defined(__x86_64__)
TEST(PrefetchingCopy, MovesExactlyItsBytesBetweenAnyAddresses) {
  if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "the processor lacks AVX2";
  std::mt19937 random(1);
  std::vector<std::byte> source(3 * long_payload);
  std::ranges::generate(source, [&] { return static_cast<std::byte>(random()); });
  for (std::size_t length = long_payload; length < 2 * long_payload; length += 7) {
    const std::byte* from = &source[random() % cache_line];
    const std::size_t to = random() % cache_line;
    std::vector<std::byte> actual(source.size());
    std::vector expected = actual;
    copy_prefetching(&actual[to], from, length);
    std::memcpy(&expected[to], from, length);
    ASSERT_EQ(std::memcmp(actual.data(), expected.data(), actual.size()), 0) << length << " bytes to " << to;
  }
}
#endif

TEST(NonTemporalCopy, MovesExactlyItsBytesFromAnyAddress) {
  std::array<std::uint8_t, 256> source{};
  std::iota(source.begin(), source.end(), 1);
  for (std::size_t length = 0; length <= 200; ++length) {
    alignas(64) std::array<std::uint8_t, 256> target{};
    copy_non_temporally(reinterpret_cast<std::byte*>(target.data()),
                        reinterpret_cast<const std::byte*>(&source[length % 17]), length);
    EXPECT_TRUE(std::equal(target.begin(), target.begin() + length, &source[length % 17])) << length;
    EXPECT_EQ(target[length], 0) << length;
  }
}

}  // namespace
}  // namespace verbsmith::support
