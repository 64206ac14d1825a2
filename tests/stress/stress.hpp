// Each test has a short form, and with VERBSMITH_STRESS=full a long one. VERBSMITH_STRESS_SEED varies both.
#pragma once

#include <cstdlib>
#include <string_view>

#include "support/peers.hpp"

namespace verbsmith::test {

inline unsigned short_or_full(unsigned short_form, unsigned full_form) {
  const char* form = std::getenv("VERBSMITH_STRESS");
  return form != nullptr && std::string_view(form) == "full" ? full_form : short_form;
}

inline unsigned stress_seed() {
  const char* seed = std::getenv("VERBSMITH_STRESS_SEED");
  return seed != nullptr ? std::strtoul(seed, nullptr, 10) : 1;
}

}  // namespace verbsmith::test
