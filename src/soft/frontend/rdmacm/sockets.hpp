// Reading the sockets of ids and listeners. Each connection has a socket of its own, which carries its
// Handshake.
#pragma once

#include "soft/frontend/rdmacm/id.hpp"

namespace verbsmith::soft::cm {

/// Passes a request's id from its listener to the application.
void hand_over(Id& request);

/// Destroys a request's id that its listener still owns, which rejects the request.
void drop_request(Id& request);

// Called by the manager.
void on_readable(Id& id);
void on_alarm(Id& id);
void on_removal(Id& id);
/// Whether this process's rules cut the id off from its peer.
void set_cut(Id& id, Message::Kind notice);

}  // namespace verbsmith::soft::cm
