// A card's node in /dev/infiniband, as the C library's functions meet it.
#pragma once

#include <cstdint>
#include <functional>

namespace verbsmith::card {

class Session;

/// Returns a descriptor, or -1 with errno set. `device` counts from 0.
int open_node(unsigned device, int flags) noexcept;

/// Carries out a uverbs ioctl. Returns an errno: ENOTTY if the descriptor is no node's.
int serve_ioctl(int descriptor, std::uintptr_t header) noexcept;

/// True if `note_close` must be told of that descriptor. It takes no lock, so a signal handler may ask.
bool is_watched_for_close(int descriptor) noexcept;
/// The application is about to close it.
void note_close(int descriptor) noexcept;

// These need the engine's lock.

void watch_for_close(int descriptor) noexcept;
void for_each_session(const std::function<void(Session&)>& visit);

}  // namespace verbsmith::card
