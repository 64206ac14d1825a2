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
[[gnu::cold]] void judge_request(const Qp& qp, SendRequest& request) noexcept;
}  // namespace detail

inline bool are_faults_in_use() noexcept { return detail::faults_were_used.load(std::memory_order_relaxed); }

/// Refuses if a rule says that this verb fails now, or if it `needs_device` and that has been removed. The
/// context may be null.
[[gnu::cold]] void check_verb(ibv_context* context, std::string_view name, bool needs_device);
/// The same for opening a device.
[[gnu::cold]] void check_opening(const Device& device);

/// The same for the data path: returns an errno. What is in the queues of a removed device can still be had,
/// since that is how an application learns of the flush.
inline int verb_error(ibv_context* context, const char* name) noexcept {
  if (!are_faults_in_use()) [[likely]] {
    return 0;
  }
  return errno_result(name, [&] { check_verb(context, name, false); });
}

/// The error of a verb of the data path whose Turn is nested.
[[gnu::cold]] inline int interrupted(const char* name) noexcept {
  return errno_result(name, refuse_if_interrupted);
}

/// Lets the rules count a request that has just been queued, and set its status.
inline void count_request(const Qp& qp, SendRequest& request) noexcept {
  if (are_faults_in_use()) [[unlikely]] {
    detail::judge_request(qp, request);
  }
}

}  // namespace verbsmith::soft
