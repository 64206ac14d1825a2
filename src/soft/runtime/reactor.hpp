// The threads that wait for all of the device's descriptors, and for its one kernel timer.
//
// There are two. Linux lets a thread that wakes preempt a spinning one only if it has not just run; otherwise
// it waits for a scheduler tick, and then a second ring of the doorbell wakes the other.
#pragma once

#include <span>

#include "soft/os/descriptor.hpp"
#include "soft/os/worker.hpp"
#include "soft/time.hpp"

namespace verbsmith::soft {

class Reactor : public Worker {
 public:
  /// Throws a Refusal.
  Reactor();

  /// The threads sleep while there is nothing to do. Throws a Refusal.
  void start();

  /// Reports the descriptor, to one thread, each time that more can be read from it.
  void watch(int descriptor);
  /// Reports it once, if or as soon as it is readable.
  void watch_once(int descriptor);
  void unwatch(int descriptor) noexcept;

  /// A `first` of 0 stops the timer.
  bool set_timer(Time first, Time period) noexcept;

  /// False if the application has closed any.
  [[nodiscard]] bool has_descriptors() const noexcept { return poller_.get() >= 0 && timer_.get() >= 0; }

 private:
  /// False if it is time to stop.
  virtual bool serve(std::span<const int> readable, bool timer_expired) noexcept = 0;

  void run() noexcept final;
  bool wake() noexcept final { return set_timer(1, 0); }

  Descriptor poller_;
  Descriptor timer_;
};

}  // namespace verbsmith::soft
