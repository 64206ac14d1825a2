#include "verbs/spin_record.hpp"

#include <gtest/gtest.h>

namespace verbsmith::detail {
namespace {

unsigned skipped_after_failure(SpinRecord& record) {
  record.note_failure();
  unsigned skipped = 0;
  while (!record.should_spin()) ++skipped;
  return skipped;
}

TEST(SpinRecord, BacksOffWhileSpinsFailAndRecoversAtOnce) {
  SpinRecord record;
  for (const unsigned expected : {0, 1, 3, 7, 15, 31, 63, 63})
    EXPECT_EQ(skipped_after_failure(record), expected);
  record.note_success();
  EXPECT_EQ(skipped_after_failure(record), 0U);
}

}  // namespace
}  // namespace verbsmith::detail
