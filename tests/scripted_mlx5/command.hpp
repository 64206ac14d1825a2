// How the scripted kernel reads a command that was written to the card's file, and answers it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace scripted {

template <typename Value>
Value read_at(const void* start, std::size_t offset) {
  Value value;
  std::memcpy(&value, static_cast<const char*>(start) + offset, sizeof value);
  return value;
}

/// The caller's room for an answer, which may be of an older and shorter form.
struct Reply {
  std::uint64_t address;
  std::size_t room;

  template <typename Value>
  Reply put(const Value& value) const {
    const std::size_t size = std::min(room, sizeof value);
    std::memcpy(reinterpret_cast<void*>(address), &value, size);
    return {address + size, room - size};
  }
};

/// The commands on queues and regions. Returns 0 or an errno.
int answer_queue_command(const void* request);

}  // namespace scripted
