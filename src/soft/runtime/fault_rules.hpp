// The process's fault rules, as its front ends meet them. With none in force, each hook costs one test of a
// flag.
#pragma once

#include <atomic>
#include <string_view>

#include "soft/engine/context.hpp"
#include "soft/fabric/faults/rule.hpp"

namespace verbsmith::soft {

/// Puts VERBSMITH_FAULTS in force. Throws a Refusal if it is bad.
void start_faults_from_environment();

class Runtime;

/// Needs the lock. Returns their id with the fault layer.
std::uint64_t add_fault_rules(Runtime& runtime, const std::vector<FaultRule>& rules, std::uint64_t seed);

/// Has the connection manager act on the outages that have begun or ended. It must not have the lock.
void update_control_plane();

namespace detail {
/// Set by the first rule, and never cleared: contexts of a removed device stay dead.
inline std::atomic<bool> faults_were_used = false;
}  // namespace detail

inline bool are_faults_in_use() noexcept { return detail::faults_were_used.load(std::memory_order_relaxed); }

/// Refuses if a rule fails this call, or if it `needs_device` and that has been removed. `context` may be
/// null.
[[gnu::cold]] void check_call(const Context* context, std::string_view name, bool needs_device);

/// The same for a call that still works on a removed device, which is given by its name.
void check_call_on(std::string_view device, std::string_view name);

}  // namespace verbsmith::soft
