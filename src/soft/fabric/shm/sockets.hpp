// Named sockets that only this user's processes on this fabric can reach. The names are abstract, so
// nothing is left behind when a process dies.
//
// A process belongs to the user that it was when it first used a name. So a server that listens as root and
// then becomes another user stays on root's fabric.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "soft/os/descriptor.hpp"

namespace verbsmith::soft {

// All sockets are SOCK_SEQPACKET, non-blocking and close-on-exec. These functions throw a Refusal for
// failures other than the ones named.

/// Binds `name` on this fabric. Empty if another socket has it.
Descriptor bind_name(std::string_view name);

/// Connects to `name`. Empty, with errno set, if nobody listens (ECONNREFUSED), the listener is another
/// user (ECONNREFUSED too), or its backlog is full (EAGAIN).
Descriptor connect_name(std::string_view name);

/// True if a member listens at any of the names, even with a full backlog.
bool is_any_name_listening(std::span<const std::string> names);

/// The next waiting connection of this user, or empty if there is none. Other users' are dropped.
Descriptor accept_member(const Descriptor& listener);

}  // namespace verbsmith::soft
