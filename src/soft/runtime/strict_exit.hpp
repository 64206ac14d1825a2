// Fails a process in which strict mode has found a mistake.
#pragma once

namespace verbsmith::soft {

/// Strict mode's last look at the requests that the process has not polled. It takes the lock.
void look_at_requests_left() noexcept;

}  // namespace verbsmith::soft
