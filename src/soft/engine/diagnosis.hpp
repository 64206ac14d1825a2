// Why an operation failed, for the log. The data path only finds out that it did.
#pragma once

#include "soft/engine/queue_pair.hpp"

namespace verbsmith::soft {

/// A peer's use of a key that was refused.
[[gnu::cold]] void log_remote_access(const Qp& qp, const Header& request,
                                     const MemoryAccess& memory) noexcept;

/// A receive that a message of `length` bytes could not go into.
[[gnu::cold]] void log_failed_receive(const Qp& qp, const Receive& receive, std::uint32_t length) noexcept;

[[gnu::cold]] void log_failed_send(const Qp& qp, SendRequest& request, ibv_wc_status status) noexcept;

}  // namespace verbsmith::soft
