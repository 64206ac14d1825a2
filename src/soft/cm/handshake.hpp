// The protocol between two ids: what is sent, and what each message or silence leads to.
#pragma once

#include "soft/cm/id.hpp"

namespace verbsmith::soft::cm {

/// A peer that is gone is noticed when reading, so sending cannot fail.
void send(const Id& id, const Message& message);

/// Sends `id.unsent` to the listener, now or when that has room.
void send_request(Id& id);

/// Tells the passive side that the active one is ready.
void confirm(Id& id);

void send_reject(Id& id, Reason reason, const PrivateData& data = {});

/// Ends the connection from this side, or answers the peer's ending it.
void send_disconnect(Id& id);

/// Passes a request's id from its listener to the application.
void hand_over(Id& request);

/// Destroys a request's id that its listener still owns, which rejects the request.
void drop_request(Id& request);

// Called by the manager's thread.
void on_readable(Id& id);
void on_alarm(Id& id);
void on_removal(Id& id);

}  // namespace verbsmith::soft::cm
