// Regions, strings and containers in the place of slices.
#include <list>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

template <typename Data>
concept Sendable = requires(const QueuePair& qp, Data&& data) { qp.post_send(std::forward<Data>(data)); };
template <typename Data>
concept Receivable = requires(const QueuePair& qp, Data&& data) { qp.post_recv(std::forward<Data>(data)); };
template <typename Data>
concept Registrable =
    requires(const ProtectionDomain& pd, Data&& data) { pd.register_memory(std::forward<Data>(data)); };

static_assert(Sendable<MemoryRegion&> && Sendable<std::string> && Sendable<std::vector<float>>);
static_assert(!Sendable<MemoryRegion>, "it would be gone before the device reads it");
static_assert(!Sendable<char (&)[8]>, "it could be text or data");  // NOLINT(modernize-avoid-c-arrays)
static_assert(!Sendable<std::vector<std::string>> && !Sendable<std::list<int>> &&
              !Sendable<std::vector<ibv_sge>>);
static_assert(!Sendable<std::nullptr_t>);
static_assert(Receivable<MemoryRegion&> && !Receivable<std::vector<float>&>, "no device can reach it");
static_assert(Registrable<std::vector<float>&> && Registrable<std::span<float>> &&
              !Registrable<std::vector<float>>);
static_assert(!HasFields<MemoryRegion>);

class Containers : public testing::Test, protected Pair {
 protected:
  std::string next_text() const {
    const std::size_t length = server.received().byte_len();
    client.sent();
    return {reinterpret_cast<const char*>(server.memory.bytes().data()), length};
  }
};

TEST_F(Containers, ARegionStandsForAllOfItself) {
  fill(client.memory.bytes(), 1);
  server.qp.post_recv(server.memory);
  client.qp.post_send(client.memory);
  EXPECT_EQ(next_text().size(), client.memory.size());
  EXPECT_TRUE(holds(server.memory.bytes(), 1));

  const MemoryRegion head = client.pd.allocate(100);
  const MemoryRegion tail = client.pd.allocate(8);
  client.qp.post_read({head, tail}, client.remote);
  client.sent();
  EXPECT_TRUE(holds(head.bytes(), 1));
  EXPECT_EQ(word_at(tail, 0), word_at(server.memory, 100));

  client.qp.post_write({head, 0, 50}, client.remote.slice(1000));
  auto batch = client.qp.batch();
  batch.write(head, client.remote.slice(2000));
  batch.write({head, 0, 20}, client.remote.slice(3100)).signaled();
  batch.submit();
  for (int count = 0; count < 2; ++count) client.sent();
  EXPECT_TRUE(holds(server.bytes(1000, 50), 1) && holds(server.bytes(2000, 100), 1));
  EXPECT_TRUE(holds(server.bytes(3100, 20), 1) && !holds(server.bytes(3100, 21), 1));
  EXPECT_ERROR(client.qp.post_send({head, 90, 11}), ERANGE);
  const MemoryRegion none;
  EXPECT_ERROR(client.qp.post_send(none), EBADF);
}

TEST_F(Containers, StringsAndValuesGoInline) {
  const auto round_trip = [&](const auto& data) {
    server.qp.post_recv(server.memory);
    client.qp.post_send(data);
    return next_text();
  };
  EXPECT_EQ(round_trip("literal"), "literal");
  EXPECT_EQ(round_trip(std::string("a\0b", 3)), std::string("a\0b", 3));
  EXPECT_EQ(round_trip(std::vector<std::uint16_t>{0x6161, 0x6262}), "aabb");
  EXPECT_EQ(round_trip(std::vector<float>()), "");
  EXPECT_ERROR(client.qp.post_send(std::vector<float>(1024)), any_errno, "4096 bytes", "max_inline_data");
}

TEST_F(Containers, AreRegisteredInPlaceAndTheirPartsAreSlices) {
  std::vector<float> values(100, 1.5F);
  const MemoryRegion region = client.pd.register_memory(values);
  EXPECT_EQ(region.size(), 400U);
  client.qp.post_read(region.slice_of(std::span(values).subspan(10, 5)), client.remote);
  client.sent();
  EXPECT_EQ(std::ranges::count(values, 0.0F), 5);
  EXPECT_EQ(values[14], 0.0F);

  static constexpr std::array<char, 4> constant{'r', 'e', 'a', 'd'};
  const MemoryRegion read_only = client.pd.register_memory(constant);
  server.qp.post_recv(server.memory);
  client.qp.post_send(read_only);
  EXPECT_EQ(next_text(), "read");
  EXPECT_ERROR(region.slice_of(constant), ERANGE, "do not lie in the region");
  EXPECT_ERROR(client.memory.slice_of(std::span(client.memory.bytes().data() + 1, client.memory.size())),
               ERANGE);
}

TEST_F(Containers, ARegionThatMovedStandsForItsNewMemory) {
  std::array<std::byte, 32> elsewhere{};
  const MemoryRegion region = client.pd.allocate(64);
  REQUIRE_SUPPORT(region.reregister(elsewhere));
  fill(elsewhere, 4);
  client.qp.post_write(region, client.remote);
  client.sent();
  EXPECT_TRUE(holds(server.bytes(0, 32), 4) && untouched(server.bytes(32, 32)));
}

}  // namespace
}  // namespace verbsmith::test
