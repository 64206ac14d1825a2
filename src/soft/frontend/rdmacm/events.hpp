// How the calls of a synchronous id wait for their events.
#pragma once

#include "soft/frontend/rdmacm/manager.hpp"

namespace verbsmith::soft::cm {

/// For a synchronous id, replaces `id->event` with the next event and returns what that means for the call
/// that caused it: 0, or -1 with errno set. For other ids it returns 0. Call it without the lock.
int complete(const char* call, rdma_cm_id* handle);

/// `with_id`, for a call that leads to an event.
template <typename Body>
int start_and_complete(const char* call, rdma_cm_id* handle, Body&& body) {
  return with_id(call, handle, std::forward<Body>(body)) == 0 ? complete(call, handle) : -1;
}

/// Acknowledges the event that a synchronous id holds, if any. Needs the lock.
void release_held_event(Id& id);

/// The channel behind `handle`, or for null a new one. Needs the lock.
std::shared_ptr<Channel> channel_or_new(rdma_event_channel* handle);

/// Gives up the channel that was made for a synchronous id. Needs the lock.
void release_own_channel(const Id& id);

}  // namespace verbsmith::soft::cm
