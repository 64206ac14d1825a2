#include "soft/fabric/shm/ring.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <random>

namespace verbsmith::soft {
namespace {

struct Ring : testing::Test {
  std::unique_ptr<RingMemory> memory = std::make_unique<RingMemory>();
  RingWriter writer{*memory};
  RingReader reader{*memory};

  std::uint32_t fill_with(std::uint32_t length) {
    std::uint32_t count = 0;
    for (; writer.has_room(length); ++count) writer.commit({.length = length});
    return count;
  }
};

TEST_F(Ring, HoldsAsManySmallPacketsAsItHasSlots) { EXPECT_EQ(fill_with(8), RingMemory::slot_count); }

TEST_F(Ring, GivesRoomBackOnlyWhenTheReaderReleasesIt) {
  EXPECT_EQ(fill_with(max_fragment), RingMemory::bulk_size / max_fragment);
  reader.advance(max_fragment);
  EXPECT_FALSE(writer.has_room(max_fragment));
  reader.release();
  EXPECT_EQ(fill_with(max_fragment), 1U);
}

TEST_F(Ring, CarriesPacketsOfAnySizeWholeAcrossItsEnd) {
  std::mt19937 random(1);
  std::deque<Header> in_flight;
  for (std::uint32_t psn = 0; psn < 5000;) {
    const Header header{.psn = psn, .length = static_cast<std::uint32_t>(random() % (1U << random() % 16))};
    if (random() % 3 != 0 && writer.has_room(header.length)) {
      std::fill_n(writer.payload(header.length), header.length, static_cast<std::byte>(psn++));
      writer.commit(header);
      in_flight.push_back(header);
      continue;
    }
    ASSERT_EQ(reader.has_packet(), !in_flight.empty());
    if (in_flight.empty()) continue;
    const Header sent = in_flight.front();
    in_flight.pop_front();
    ASSERT_EQ(reader.header().psn, sent.psn);
    ASSERT_EQ(std::ranges::count(reader.payload(sent.length), static_cast<std::byte>(sent.psn)), sent.length);
    reader.advance(sent.length);
    reader.release();
  }
}

TEST_F(Ring, TheDoorbellIsRungOnceUntilTheReaderSleeps) {
  EXPECT_TRUE(writer.claim_doorbell());
  EXPECT_FALSE(writer.claim_doorbell());
  reader.set_polling(false);
  EXPECT_TRUE(writer.claim_doorbell());
}

}  // namespace
}  // namespace verbsmith::soft
