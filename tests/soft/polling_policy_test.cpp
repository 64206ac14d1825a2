#include "soft/runtime/polling_policy.hpp"

#include <gtest/gtest.h>

namespace verbsmith::soft {
namespace {

int polls_until_polling(PollingPolicy& policy) {
  int polls = 1;
  while (!policy.begins_polling()) ++polls;
  return polls;
}

TEST(PollingPolicy, ASilentTickStartsTheCountOfPollsAgain) {
  PollingPolicy policy;
  EXPECT_EQ(polls_until_polling(policy), 16);
  policy.note_silent_tick();
  EXPECT_FALSE(policy.is_polling());
  EXPECT_EQ(polls_until_polling(policy), 16);
}

TEST(PollingPolicy, FewerPollsDoIfTheyReadMuch) {
  PollingPolicy policy;
  int polls = 1;
  for (; !policy.begins_polling(); ++polls) policy.count_busy_poll(16);
  EXPECT_EQ(polls, 4);
}

TEST(PollingPolicy, APollerLooksAtTheClockAfterSoManyPollsOrPackets) {
  PollingPolicy policy;
  const auto polls_until_look = [&](unsigned packets_each) {
    int polls = 1;
    for (; !policy.keep_polling(); ++polls) policy.count_busy_poll(packets_each);
    return polls;
  };
  EXPECT_EQ(polls_until_look(0), 512);
  EXPECT_EQ(polls_until_look(31), 17);
}

TEST(PollingPolicy, APollerLooksAtOnceWhenATickHasLeftItTheTimers) {
  PollingPolicy policy;
  polls_until_polling(policy);
  EXPECT_FALSE(policy.keep_polling());
  EXPECT_TRUE(policy.leave_tick_to_poller());
  EXPECT_FALSE(policy.leave_tick_to_poller());
  EXPECT_TRUE(policy.keep_polling());
  policy.note_timers_run();
  EXPECT_FALSE(policy.keep_polling());
}

}  // namespace
}  // namespace verbsmith::soft
