#include "soft/fabric/shm/copy_choice.hpp"

#include <gtest/gtest.h>

#include "soft/fabric/shm/store_choice.hpp"

namespace verbsmith::soft {
namespace {

void add_fragments(CopyCosts& costs, int count, Time each) {
  for (int added = 0; added < count; ++added) costs.add(false, max_fragment, each);
}

TEST(CopyCosts, FavourTheRingUntilBothWaysAreTimed) {
  CopyCosts costs;
  EXPECT_FALSE(costs.favours_single_copy());
  costs.add(true, max_single_copy, 1);
  EXPECT_FALSE(costs.favours_single_copy());
  add_fragments(costs, 1, 1000);
  EXPECT_TRUE(costs.favours_single_copy());
}

TEST(CopyCosts, FollowTheCoresAsTheyMoveApartAndBack) {
  CopyCosts costs;
  costs.add(true, 8 * max_fragment, 8 * Time{3000});
  add_fragments(costs, 8, 1300);
  EXPECT_FALSE(costs.favours_single_copy());
  add_fragments(costs, 32, 4500);
  EXPECT_TRUE(costs.favours_single_copy());
  add_fragments(costs, 32, 1300);
  EXPECT_FALSE(costs.favours_single_copy());
}

TEST(CopyCosts, AreNotSwayedByOnePreemptedCopy) {
  CopyCosts costs;
  costs.add(true, 8 * max_fragment, 8 * Time{3000});
  add_fragments(costs, 8, 1300);
  add_fragments(costs, 1, 10 * millisecond);
  EXPECT_FALSE(costs.favours_single_copy());
}

TEST(CopyCosts, SoonForgetAFirstCopyThatWasPreempted) {
  CopyCosts costs;
  costs.add(true, 8 * max_fragment, 8 * Time{3000});
  add_fragments(costs, 1, millisecond);
  add_fragments(costs, 21, 1300);
  EXPECT_FALSE(costs.favours_single_copy());
}

TEST(CopyTrials, RecurAndTakeUnderAHundredthOfTheBytes) {
  constexpr int fragments = 32 * 1024;
  CopyTrials trials;
  int on_trial = 0;
  int late_on_trial = 0;
  for (int sent = 0; sent < fragments; ++sent) {
    on_trial += trials.is_on() ? 1 : 0;
    late_on_trial += trials.is_on() && sent > fragments * 9 / 10 ? 1 : 0;
    trials.count(max_fragment);
  }
  EXPECT_GT(late_on_trial, 0);
  EXPECT_LT(on_trial, fragments / 100);
}

/// How many of 1,000 payloads get non-temporal stores, if the two kinds take these times.
int non_temporal_payloads(StoreChoice& choice, Time ordinary, Time non_temporal) {
  int count = 0;
  for (int payload = 0; payload < 1000; ++payload) {
    count += choice.is_non_temporal() ? 1 : 0;
    choice.count(max_fragment, choice.is_non_temporal() ? non_temporal : ordinary);
  }
  return count;
}

TEST(StoreChoice, FollowsTheCoresAsTheyMoveApartAndBack) {
  StoreChoice choice;
  EXPECT_LT(non_temporal_payloads(choice, 1300, 2000), 20);
  EXPECT_GT(non_temporal_payloads(choice, 5300, 2000), 850);
  EXPECT_GT(non_temporal_payloads(choice, 5300, 2000), 980);
  non_temporal_payloads(choice, 1300, 2000);
  EXPECT_LT(non_temporal_payloads(choice, 1300, 2000), 20);
}

}  // namespace
}  // namespace verbsmith::soft
