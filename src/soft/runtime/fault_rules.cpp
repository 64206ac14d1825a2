#include "soft/runtime/fault_rules.hpp"

#include "soft/fabric/faults/fault_layer.hpp"
#include "soft/runtime/guards.hpp"
#include "soft/soft.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {
namespace {

std::uint64_t put_in_force(std::string_view text, std::uint64_t seed) {
  const auto rules = parse_fault_rules(text);
  Runtime::get().devices();
  const ControlGuard guard;
  // For the timers. Even with no rule: `verbsmith run`, `check` and the pytest plugin try the fabric so.
  guard.runtime().join();
  return add_fault_rules(guard.runtime(), rules, seed);
}

}  // namespace

std::uint64_t add_fault_rules(Runtime& runtime, const std::vector<FaultRule>& rules, std::uint64_t seed) {
  const std::uint64_t id = runtime.faults().add(rules, seed);
  if (!rules.empty()) detail::faults_were_used = true;
  return id;
}

void update_control_plane() {
  const std::shared_ptr<ControlPlane> control = CallGuard().runtime().control_plane();
  if (control) control->catch_up();
}

void start_faults_from_environment() {
  const std::string_view rules = support::setting("VERBSMITH_FAULTS");
  if (rules.empty()) return;
  put_in_force(rules, seed_from_environment());
}

int add_faults(std::string_view rules, std::uint64_t seed, std::uint64_t& id) noexcept {
  return errno_result([&] {
    id = put_in_force(rules, seed);
    update_control_plane();
  });
}

std::uint64_t count_fault_hits(std::uint64_t id) noexcept {
  std::uint64_t hits = 0;
  errno_result([&] { hits = CallGuard().runtime().faults().hits(id); });
  return hits;
}

void remove_faults(std::uint64_t id) noexcept {
  const Uninterrupted uninterrupted;
  std::shared_ptr<Worker> helper;
  errno_result([&] {
    const LockGuard guard;
    if (guard.is_nested()) return;
    FaultLayer& faults = guard.runtime().faults();
    const bool was_empty = std::ranges::count(faults.rules(), id, &ActiveRule::group) == 0;
    faults.remove(id);
    // Rules that were only a trial of the fabric leave no member behind.
    if (was_empty && !guard.runtime().control_plane()) helper = guard.runtime().leave_if_idle();
  });
  if (helper) helper->join();
}

void check_call(const Context* context, std::string_view name, bool needs_device) {
  const CallGuard guard;
  if (needs_device && context != nullptr && context->is_dead()) {
    refuse(EIO, "{} has been removed", context->device().name());
  }
  guard.runtime().faults().check_call(context == nullptr ? nullptr : &context->device(), name);
}

void check_call_on(std::string_view device, std::string_view name) {
  const CallGuard guard;
  guard.runtime().faults().check_call(guard.engine().find_device(device), name);
}

}  // namespace verbsmith::soft
