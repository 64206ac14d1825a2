#include "soft/engine/timers.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace verbsmith::soft {
namespace {

constexpr Time start = 1000 * second;

struct Alarm final : Timer {
  explicit Alarm(Time time) : deadline(time) {}

  std::optional<Time> on_tick(Time now) noexcept override {
    ++calls;
    if (now < deadline) return deadline;
    rang = now;
    return std::nullopt;
  }

  Time deadline;
  Time rang = 0;
  int calls = 0;
};

TEST(TimerWheel, RingsEachAtTheFirstTickAfterItsDeadlineAndRarelyCallsItBefore) {
  TimerWheel wheel;
  std::mt19937 random(7);
  std::deque<Alarm> alarms;
  for (int count = 0; count < 1000; ++count) wheel.start(alarms.emplace_back(start + random() % second));
  for (Time now = start; wheel.run(now);) now += millisecond;
  for (const Alarm& alarm : alarms) {
    EXPECT_GE(alarm.rang, alarm.deadline);
    EXPECT_LT(alarm.rang, alarm.deadline + millisecond);
    EXPECT_LE(alarm.calls, 6);
  }
}

TEST(TimerWheel, LosesNoneOverALongSleep) {
  TimerWheel wheel;
  Alarm near(start + 5 * millisecond);
  Alarm far(start + 10 * second);
  wheel.start(near);
  wheel.start(far);
  EXPECT_EQ(wheel.run(start), near.deadline);
  EXPECT_EQ(wheel.run(start + 60 * second), std::nullopt);
  EXPECT_TRUE(near.rang != 0 && far.rang != 0);
}

TEST(TimerWheel, AsksATimerAnewWhenItIsStartedAndNeverOnceItIsStopped) {
  TimerWheel wheel;
  Alarm moved(start + second);
  Alarm stopped(start + 2 * millisecond);
  wheel.start(moved);
  wheel.start(stopped);
  wheel.run(start);
  moved.deadline = start;
  wheel.start(moved);
  stopped.stop();
  wheel.run(start + 5 * millisecond);
  EXPECT_NE(moved.rang, 0);
  EXPECT_EQ(stopped.calls, 1);
  EXPECT_TRUE(wheel.empty());
}

}  // namespace
}  // namespace verbsmith::soft
