#include "soft/fabric/shm/link.hpp"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <vector>

namespace verbsmith::soft {
namespace {

/// The parameter is the size of a payload.
struct LinkReading : testing::TestWithParam<std::uint32_t> {
  static std::array<int, 2> socket_pair() {
    std::array<int, 2> ends{};
    EXPECT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), 0);
    return ends;
  }

  unsigned fill() {
    unsigned count = 0;
    for (; writer.has_room(GetParam()); ++count) writer.post({}, payload);
    return count;
  }

  std::array<int, 2> sockets = socket_pair();
  Link writer{Link::offer(Descriptor([this] { return sockets[0]; }), 1, 2).value()};
  Link reader{Link::take_up(Descriptor([this] { return sockets[1]; }), 2).value()};
  std::vector<std::byte> payload = std::vector<std::byte>(GetParam());
};

TEST_P(LinkReading, TakesAllThatAFullRingHolds) {
  const unsigned count = fill();
  writer.post({});
  EXPECT_EQ(reader.read(Link::whole_ring, [](const Packet&) {}), count + 1);
}

TEST_P(LinkReading, EndsThoughTheWriterKeepsUp) {
  const unsigned count = fill();
  const auto refill = [&](const Packet&) {
    reader.flush();
    fill();
  };
  EXPECT_EQ(reader.read(Link::whole_ring, refill), count + 1);
}

INSTANTIATE_TEST_SUITE_P(Sizes, LinkReading, testing::Values(4096, max_fragment));

}  // namespace
}  // namespace verbsmith::soft
