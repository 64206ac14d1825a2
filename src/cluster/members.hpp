// What looking at the fabric and steering it share.
#pragma once

#include <string_view>

#include "soft/refusal.hpp"
#include "soft/runtime/cluster.hpp"
#include "support/printable.hpp"
#include "verbsmith/cluster.hpp"
#include "verbsmith/error.hpp"

namespace verbsmith::cluster::detail {

/// How long a process that does not answer is waited for, after the latest one that did.
inline constexpr soft::Time patience = soft::second;

/// Calls `body`, and turns a Refusal into "cannot ACTION: CAUSE".
auto attempt(std::string_view action, auto body) {
  try {
    return body();
  } catch (const soft::Refusal& refusal) {
    throw Error(refusal.code, support::format("cannot {}: {}", action, support::printable(refusal.detail)));
  }
}

Process process_of(const soft::Member& member);

inline int pid_of(const soft::Member& member) noexcept {
  return member.pid != 0 || !member.status ? member.pid : static_cast<int>(member.status->process.pid);
}

}  // namespace verbsmith::cluster::detail
