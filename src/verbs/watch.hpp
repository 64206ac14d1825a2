// Which of the threads that wait on a CQ watches it.
#pragma once

#include <semaphore.h>

#include <array>
#include <list>
#include <memory>
#include <mutex>

#include "verbsmith/wait.hpp"

namespace verbsmith::detail {

/// An event wakes one thread only, so only the first in line may rely on it. The others sleep on semaphores
/// until it is their turn, so that a thread that leaves wakes just one, and a crowd needs no descriptors.
///
/// A semaphore cannot also wait for a descriptor, such as a cancellation's. So one of the followers that have
/// any is the *lookout*: it sleeps on the descriptors of all, and wakes their owners.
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
    /// Sleeps until this place is the first, or the started `wait` is over, or `descriptor` is readable,
    /// which is true. Throws what `Wait::poll` does.
    [[nodiscard]] bool follow(int descriptor, const Wait& wait);

   private:
    friend class Watch;

    void sleep(const Wait& wait);

    Watch& watch_;
    sem_t semaphore_{};
    std::list<Place*>::iterator position_;
  };

  Watch();
  ~Watch();

 private:
  class Relay;
  using Descriptors = std::array<int, 2>;

  static int cancellation_of(const Wait& wait) noexcept { return wait.cancel_descriptor_; }

  // These need the mutex.
  /// False if the process is out of descriptors, or the kernel cannot watch one of these.
  bool enrol(Place& place, const Descriptors& descriptors);
  void withdraw(Place& place, const Descriptors& descriptors) noexcept;
  void wake(Place& place) noexcept;

  std::mutex mutex_;
  std::list<Place*> line_;
  Place* lookout_ = nullptr;
  /// Exists only while a follower has a descriptor.
  std::unique_ptr<Relay> relay_;
};

}  // namespace verbsmith::detail
