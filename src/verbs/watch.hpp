// Which of the threads that wait on a CQ watches it.
#pragma once

#include <list>
#include <mutex>
#include <optional>

#include "verbsmith/wait.hpp"

namespace verbsmith::detail {

/// An event wakes one thread only, so only the first in line may rely on it. The others sleep until it is
/// their turn, each on a descriptor of its own, so that a thread that leaves wakes just one.
class Watch {
 public:
  /// One thread's place in the line.
  class Place {
   public:
    explicit Place(Watch& watch);
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place();

    [[nodiscard]] bool is_first() const;
    /// Readable once this place is the first. It is -1 if it was from the start, or if the process is out of
    /// descriptors.
    [[nodiscard]] int doorbell() const noexcept { return doorbell_ ? doorbell_->fd() : -1; }

   private:
    Watch& watch_;
    std::optional<Cancellation> doorbell_;
    std::list<Place*>::iterator position_;
  };

 private:
  std::mutex mutex_;
  std::list<Place*> line_;
};

}  // namespace verbsmith::detail
