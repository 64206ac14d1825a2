// Makes progress while the application is busy or blocked, accepts links, and runs timers.
//
// Two threads take turns at it. Linux lets a thread that wakes preempt a spinning one only if it has not
// just run; otherwise it waits for a scheduler tick, and then a second ring of the bell wakes the other.
#pragma once

#include <memory>
#include <vector>

#include "soft/link/node.hpp"

namespace verbsmith::soft {

class Helper {
 public:
  /// The threads run until the process ends, asleep while there is nothing to do.
  static std::shared_ptr<Helper> start(Node& node, FabricFd listener);

  Helper(Node& node, FabricFd listener);

  void watch(int descriptor);
  void start_ticking() noexcept;

 private:
  int start_thread() noexcept;
  [[noreturn]] void run() noexcept;
  bool leave_tick_to_poller() noexcept;
  void handle(int descriptor);
  void accept_links();
  void tick_unattended() noexcept;
  unsigned take_in() noexcept;
  void work(unsigned packets) noexcept;
  bool expects_another_question() noexcept;
  bool linger() noexcept;
  [[nodiscard]] Time tick_for_crowd() const noexcept;
  void set_clock(Time first, Time period) noexcept;

  Node& node_;
  FabricFd listener_;
  FabricFd poller_;
  FabricFd clock_;
  std::vector<FabricFd> awaiting_offer_;
  bool accept_failed_ = false;
  Time last_question_ = 0;  ///< a read or an atomic
  unsigned questions_to_sit_out_ = 0;
  std::atomic<Time> period_ = 0;
  std::atomic<unsigned> polled_ticks_ = 0;  ///< in a row
};

}  // namespace verbsmith::soft
