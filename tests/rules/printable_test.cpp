#include "support/printable.hpp"

#include <gtest/gtest.h>

namespace {

using verbsmith::support::printable;

TEST(Printable, LeavesOrdinaryTextAlone) {
  for (const char* text : {"", "16.35.2000", "Zürich 東京", R"(a "quoted" C:\path)"})
    EXPECT_EQ(printable(text), text);
}

TEST(Printable, SpellsOutWhatCouldSteerATerminal) {
  EXPECT_EQ(printable("\x1b[2J\a"), R"(\x1b[2J\x07)");
  EXPECT_EQ(printable("one\r\ntwo"), R"(one\r\ntwo)");
  EXPECT_EQ(printable(std::string("a\0b\x7f", 4)), R"(a\x00b\x7f)");
  EXPECT_EQ(printable("\xc2\x9b"), R"(\x9b)");
  EXPECT_EQ(printable("a\xff"), R"(a\xff)");
}

TEST(Printable, CanBeAppliedTwice) {
  const std::string once = printable("\x1b\"\\\n");
  EXPECT_EQ(printable(once), once);
}

}  // namespace
