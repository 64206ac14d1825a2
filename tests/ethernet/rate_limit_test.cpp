#include "ethernet/raw_port.hpp"
#include "support/strict.hpp"

namespace verbsmith::frames {
namespace {

using RateLimit = RawEthernetTest;

std::size_t sent_so_far(const RawPort& port) {
  std::size_t count = 0;
  while (port.qp.send_cq().poll_one()) ++count;
  return count;
}

// At 1 kbit/s a frame of 4,000 bytes takes 32 s, which is for ever to this test.
TEST_F(RateLimit, HoldsBackWhatExceedsTheBurstUntilItIsLifted) {
  const test::Breaks on_purpose("late-completions");
  const RawPort port;
  const MemoryRegion frame = port.pd.allocate(4000);
  port.qp.set_rate_limit({.rate_limit = 1, .max_burst_sz = 8000});
  for (int count = 0; count < 10; ++count) port.qp.post_send(frame.slice());
  const std::size_t in_burst = sent_so_far(port);
  EXPECT_GE(in_burst, 1U);
  EXPECT_LE(in_burst, 3U);
  port.qp.set_rate_limit({.rate_limit = 0});
  EXPECT_EQ(in_burst + sent_so_far(port), 10U);
}

TEST_F(RateLimit, LetsEveryFrameOutInTheEnd) {
  const RawPort port;
  const MemoryRegion frame = port.pd.allocate(1000);
  port.qp.modify({.rate_limit = 8000});
  for (int count = 0; count < 20; ++count) port.qp.post_send(frame.slice());
  for (int count = 0; count < 20; ++count) EXPECT_TRUE(port.qp.send_cq().wait(patience).ok());
}

TEST_F(RateLimit, IsRefusedOutsideWhatTheDeviceAnnounces) {
  EXPECT_ERROR(RawPort().qp.set_rate_limit({.rate_limit = ~0U}), EINVAL, "100000000");
  const bool is_soft = driver_name() == "soft";  // libmlx5 refuses these two itself
  EXPECT_ERROR(RawPort().qp.set_rate_limit({.max_burst_sz = 1}), EINVAL,
               is_soft ? "need a rate_limit" : "rate");
  EXPECT_ERROR(test::Pair().client.qp.set_rate_limit({.rate_limit = 1}), is_soft ? EOPNOTSUPP : EINVAL, "RC");
}

}  // namespace
}  // namespace verbsmith::frames
