#include "verbs/spin_policy.hpp"

#include <gtest/gtest.h>

#include <stdexcept>
#include <utility>

namespace verbsmith::detail {
namespace {

/// How many waits sleep at once before one polls. That one finds `first`, and then nothing.
unsigned skipped_before_spin(SpinPolicy& policy, Polled first = Polled::nothing) {
  for (unsigned skipped = 0;; ++skipped) {
    bool polled = false;
    const bool done =
        policy.spin(Wait::forever(), [&] { return std::exchange(polled, true) ? Polled::nothing : first; });
    EXPECT_EQ(done, polled && first == Polled::done);
    if (polled) return skipped;
  }
}

TEST(SpinPolicy, BacksOffWhileSpinsFindNothing) {
  SpinPolicy policy;
  for (const unsigned expected : {0, 0, 1, 3, 7, 15, 31, 63, 63})
    EXPECT_EQ(skipped_before_spin(policy), expected);
}

TEST(SpinPolicy, RecoversAtOnceWhenASpinFindsSomething) {
  for (const Polled found : {Polled::done, Polled::progress}) {
    SpinPolicy policy;
    for (int failure = 0; failure < 4; ++failure) skipped_before_spin(policy);
    EXPECT_EQ(skipped_before_spin(policy, found), 7U);
    for (const unsigned expected : {0, 0, 1}) EXPECT_EQ(skipped_before_spin(policy), expected);
  }
}

TEST(SpinPolicy, AWaitThatHasExpiredNeitherPollsNorBacksOff) {
  SpinPolicy policy;
  for (int round = 0; round < 4; ++round)
    EXPECT_FALSE(policy.spin(Wait(std::chrono::seconds(0)).started(), [] { return Polled::done; }));
  EXPECT_EQ(skipped_before_spin(policy), 0U);
}

TEST(SpinPolicy, EndlessProgressStillLetsTheCallerSeeSignals) {
  SpinPolicy policy;
  const Wait wait =
      Wait(std::chrono::seconds(30)).on_signal([](void*) { throw std::domain_error("a signal"); }).started();
  // A spin also ends if the thread is preempted for long.
  const auto spin_on = [&] {
    while (!wait.expired()) static_cast<void>(policy.spin(wait, [] { return Polled::progress; }));
  };
  EXPECT_THROW(spin_on(), std::domain_error);
}

}  // namespace
}  // namespace verbsmith::detail
