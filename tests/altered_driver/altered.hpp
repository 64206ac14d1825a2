// The soft device, with some of its functions replaced so that it does what only other stacks do.
#pragma once

#include "cm/peers.hpp"
#include "driver/driver.hpp"
#include "support/errors.hpp"

namespace verbsmith::test {

class Altered : public testing::Test {
 protected:
  /// The table that the library calls through.
  static driver::Driver& table() { return const_cast<driver::Driver&>(driver::get()); }

  void SetUp() override { soft = table(); }
  void TearDown() override { table() = soft; }

  /// The functions as they were.
  static inline driver::Driver soft;
};

}  // namespace verbsmith::test
