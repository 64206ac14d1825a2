// The text of fault rules.
#include "fuzz/fuzz.hpp"
#include "soft/fabric/faults/rule.hpp"
#include "soft/refusal.hpp"

using namespace verbsmith::soft;
using verbsmith::fuzz::require;

VERBSMITH_FUZZ {
  try {
    for (const FaultRule& rule : parse_fault_rules(input.text())) {
      require(!rule.rate || (*rule.rate >= 0 && *rule.rate <= 1), "a rate is a probability");
    }
  } catch (const Refusal& refusal) {
    require(!refusal.detail.empty(), "a refusal says why");
  }
}
