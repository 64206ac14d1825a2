#include "soft/fabric/shm/patience.hpp"

#include <gmock/gmock.h>

#include <vector>

namespace verbsmith::soft {
namespace {

constexpr unsigned whole_wait = Patience::checks_before_taking_ack - 1;

/// For how many checks after a write the ACK is left, if no reply comes.
unsigned checks_without_reply(Patience& patience, bool is_ack_delayed = true) {
  patience.note_packet(true);
  unsigned checks = 0;
  while (patience.leaves_ack(is_ack_delayed)) ++checks;
  return checks;
}

TEST(Patience, FollowsOnlyAWrite) {
  Patience patience;
  EXPECT_FALSE(patience.leaves_ack(true));
  patience.note_packet(true);
  patience.note_packet(false);
  EXPECT_FALSE(patience.holds_doorbell(second));
  EXPECT_FALSE(patience.leaves_ack(true));
  EXPECT_EQ(checks_without_reply(patience), whole_wait);
  EXPECT_FALSE(patience.leaves_ack(true));
}

TEST(Patience, SkipsEverMoreWaitsWhileTheyRunOut) {
  Patience patience;
  std::vector<int> rounds_with_wait;
  for (int round = 0; round < 800; ++round) {
    if (checks_without_reply(patience) != 0) rounds_with_wait.push_back(round);
  }
  EXPECT_THAT(rounds_with_wait, testing::ElementsAre(0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 767));
}

TEST(Patience, SkipsNoneForWaitsThatDelayedNothing) {
  Patience patience;
  for (int round = 0; round < 10; ++round) EXPECT_EQ(checks_without_reply(patience, false), whole_wait);
}

TEST(Patience, IsRestoredByAReply) {
  Patience patience;
  for (int round = 0; round < 15; ++round) checks_without_reply(patience);
  patience.note_packet(true);
  EXPECT_TRUE(patience.leaves_ack(true));
  EXPECT_EQ(checks_without_reply(patience), whole_wait);
  EXPECT_EQ(checks_without_reply(patience), whole_wait);
}

TEST(Patience, HoldsTheDoorbellBrieflyAndNotInEveryRound) {
  Patience patience;
  patience.note_packet(true);
  unsigned checks = 0;
  while (patience.holds_doorbell(second) && patience.leaves_ack(true)) ++checks;
  EXPECT_EQ(checks, Patience::checks_before_ringing);

  patience.note_doorbell(second);
  patience.note_packet(true);
  EXPECT_FALSE(patience.holds_doorbell(second + 50 * microsecond));
  EXPECT_TRUE(patience.holds_doorbell(second + millisecond));
}

}  // namespace
}  // namespace verbsmith::soft
