// Both ends of a ring at once. They share one mapping here, so that ThreadSanitizer can check their memory
// order.
#include "soft/fabric/shm/ring.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <random>
#include <thread>

namespace verbsmith::soft {
namespace {

constexpr std::uint32_t packets = 20'000;

void write_packets(RingMemory& memory, const std::stop_token& stop) {
  RingWriter writer(memory);
  std::mt19937 random(1);
  for (std::uint32_t psn = 0; psn < packets; ++psn) {
    const auto length = static_cast<std::uint32_t>(random() % (1U << random() % 16));
    while (!writer.has_room(length)) {
      if (stop.stop_requested()) return;
      std::this_thread::yield();
    }
    std::fill_n(writer.payload(length), length, static_cast<std::byte>(psn));
    writer.commit({.psn = psn, .length = length}, ~psn);
  }
}

TEST(Ring, CarriesEveryByteFromOneThreadToAnother) {
  const auto memory = std::make_unique<RingMemory>();
  const std::jthread writer([&](const std::stop_token& stop) { write_packets(*memory, stop); });
  RingReader reader(*memory);
  for (std::uint32_t psn = 0; psn < packets; ++psn) {
    while (!reader.has_packet()) std::this_thread::yield();
    const Header header = reader.header();
    ASSERT_EQ(header.psn, psn);
    ASSERT_EQ(reader.piggybacked_ack(), ~psn);
    ASSERT_EQ(std::ranges::count(reader.payload(header.length), static_cast<std::byte>(psn)), header.length);
    reader.advance(header.length);
    reader.release();
  }
}

TEST(Ring, GivesADelayedAckToExactlyOneEnd) {
  const auto memory = std::make_unique<RingMemory>();
  std::atomic<std::uint32_t> taken = 0;
  std::uint32_t retracted = 0;
  std::uint32_t published = 0;
  {
    const std::jthread reader([&](const std::stop_token& stop) {
      for (RingReader end(*memory); !stop.stop_requested();) {
        if (end.take_delayed_ack()) taken.fetch_add(1, std::memory_order_relaxed);
      }
    });
    RingWriter writer(*memory);
    for (; published < packets || taken == 0 || retracted == 0; ++published) {
      writer.publish_delayed_ack(CompactAck::of({.psn = published & psn_mask}));
      if (published % 1024 == 0) std::this_thread::yield();
      retracted += writer.retract_delayed_ack() ? 1 : 0;
    }
  }
  EXPECT_EQ(taken + retracted, published);
}

}  // namespace
}  // namespace verbsmith::soft
