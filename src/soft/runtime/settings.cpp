#include "soft/runtime/settings.hpp"

#include "soft/log.hpp"
#include "soft/runtime/fault_rules.hpp"
#include "soft/runtime/guards.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {

void start_from_environment() {
  [[maybe_unused]] static const bool started = [] {
    start_log_from_environment();
    start_faults_from_environment();
    const std::string capture(support::setting("VERBSMITH_CAPTURE"));
    if (!capture.empty()) ControlGuard().runtime().start_capture(capture);
    return true;
  }();
}

}  // namespace verbsmith::soft
