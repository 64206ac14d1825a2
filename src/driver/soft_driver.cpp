#include "driver/tables.hpp"
#include "soft/soft.hpp"

namespace verbsmith::driver {

#define VERBSMITH_SOFT_VERB(name, symbol, version) driver.verbs.name = soft::verbs::name;
#define VERBSMITH_SOFT_CM(name, symbol, version) driver.cm.name = soft::cm::name;

Driver soft_driver() {
  Driver driver = refusing_driver("soft");
  VERBSMITH_VERBS_FUNCTIONS(VERBSMITH_SOFT_VERB)
  VERBSMITH_CM_FUNCTIONS(VERBSMITH_SOFT_CM)
  driver.faults = {soft::add_faults, soft::count_fault_hits, soft::remove_faults};
  driver.take_failure_detail = soft::take_failure_detail;
  return driver;
}

}  // namespace verbsmith::driver
