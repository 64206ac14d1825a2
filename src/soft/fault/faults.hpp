// Rehearsed failures. With no rule in force, each hook costs one test of a flag.
#pragma once

#include <atomic>
#include <string_view>

#include "soft/device/queue_pair.hpp"

namespace verbsmith::soft {

/// Puts VERBSMITH_FAULTS in force. Throws a Refusal if it is bad.
void start_faults_from_environment();

/// `wake` is called when a port goes down or comes up, and when a device is removed or comes back. It runs
/// under the node's lock, so it may only wake another thread.
void on_device_change(void (*wake)() noexcept);

namespace detail {
/// Set by the first rule, and never cleared: contexts of a removed device stay dead.
inline std::atomic<bool> faults_were_used = false;
[[gnu::cold]] void check_verb(const Device& device, const HandleTable* handles, std::string_view name);
[[gnu::cold]] void judge_request(const Qp& qp, SendRequest& request) noexcept;
}  // namespace detail

/// Refuses if a rule says that this verb fails now, or its device has been removed. Call it without the
/// node's lock.
inline void begin_verb(const Context& context, std::string_view name) {
  if (detail::faults_were_used.load(std::memory_order_relaxed)) [[unlikely]] {
    detail::check_verb(context.device, context.handles.get(), name);
  }
}

inline void begin_verb(const Device& device, std::string_view name) {
  if (detail::faults_were_used.load(std::memory_order_relaxed)) detail::check_verb(device, nullptr, name);
}

/// The same for the data path: returns an errno.
inline int verb_error(const std::shared_ptr<Context>& context, std::string_view name) noexcept {
  if (!detail::faults_were_used.load(std::memory_order_relaxed)) [[likely]] {
    return 0;
  }
  return errno_result([&] { begin_verb(*context, name); });
}

/// Lets the rules count a request that has just been queued, and set its status.
inline void count_request(const Qp& qp, SendRequest& request) noexcept {
  if (detail::faults_were_used.load(std::memory_order_relaxed)) [[unlikely]] {
    detail::judge_request(qp, request);
  }
}

}  // namespace verbsmith::soft
