// Makes progress while the application is busy or blocked, accepts links, and runs timers.
//
// Two threads take turns at it. Linux lets a thread that wakes preempt a spinning one only if it has not
// just run; otherwise it waits for a scheduler tick, and then a second ring of the bell wakes the other.
#pragma once

#include <sys/epoll.h>

#include <memory>
#include <vector>

#include "soft/link/node.hpp"

namespace verbsmith::soft {

class Helper final : public Worker {
 public:
  /// The threads sleep while there is nothing to do.
  static std::shared_ptr<Helper> start(Node& node, Descriptor listener);

  Helper(Node& node, Descriptor listener);

  void watch(int descriptor);
  void start_ticking() noexcept;

  /// False if the application has closed any.
  [[nodiscard]] bool has_descriptors() const noexcept;
  /// Stops listening, and stops the threads.
  void retire() noexcept;

 private:
  void run() noexcept override;
  bool wake() noexcept override;
  bool serve(std::span<const epoll_event> ready) noexcept;
  bool leave_tick_to_poller() noexcept;
  void handle(int descriptor);
  void accept_links();
  void tick_unattended() noexcept;
  unsigned take_in() noexcept;
  void work(unsigned packets) noexcept;
  bool expects_another_question() noexcept;
  bool linger() noexcept;
  [[nodiscard]] Time tick_for_crowd() const noexcept;
  bool set_clock(Time first, Time period) noexcept;

  Node& node_;
  Descriptor listener_;
  Descriptor poller_;
  Descriptor clock_;
  std::vector<Descriptor> awaiting_offer_;
  bool retired_ = false;
  bool accept_failed_ = false;
  Time last_question_ = 0;  ///< a read or an atomic
  unsigned questions_to_sit_out_ = 0;
  std::atomic<Time> period_ = 0;
  std::atomic<unsigned> polled_ticks_ = 0;  ///< in a row
};

}  // namespace verbsmith::soft
