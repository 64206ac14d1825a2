#include "driver/waiver.hpp"

#include <dlfcn.h>

#include "soft/soft.hpp"
#include "support/environment.hpp"

namespace verbsmith::driver {

void Waiver::waive(const char* rule) noexcept {
  static const bool is_strict = support::setting("VERBSMITH_STRICT") == "1";
  if (!is_strict) return;
  // Under `verbsmith run`, the device is the preload library's.
  static auto* const preloaded = reinterpret_cast<decltype(&soft::waive_strict_rule)>(
      ::dlsym(RTLD_DEFAULT, "verbsmith_waive_strict_rule"));
  if (preloaded != nullptr) preloaded(rule);
  soft::waive_strict_rule(rule);
}

}  // namespace verbsmith::driver
