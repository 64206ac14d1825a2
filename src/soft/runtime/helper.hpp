// What the reactor's threads do: make progress while the application is busy or asleep, accept links, and run
// timers.
#pragma once

#include "soft/runtime/reactor.hpp"
#include "soft/runtime/runtime.hpp"

namespace verbsmith::soft {

/// Its public members need the engine's lock.
class Helper final : public Reactor {
 public:
  explicit Helper(Runtime& runtime)
      : runtime_(runtime), fabric_(runtime.fabric()), policy_(runtime.policy()) {}

  void start_ticking() noexcept;

  /// For a poller. True if a tick was near, and has been put off: the poller must run the timers instead. On
  /// a virtual machine that costs it a tenth of what being interrupted would.
  bool forestall_tick() noexcept;

  /// Stops the threads, which touch the runtime no more.
  void retire() noexcept;

 private:
  bool serve(std::span<const int> readable, bool timer_expired) noexcept override;
  bool serve_engine(std::span<const int> readable, bool runs_tick, Time longest) noexcept;
  bool leave_tick_to_poller() noexcept;
  bool skip_idle_tick() noexcept;
  void tick() noexcept;
  void answer_requests(Descriptor request) noexcept;
  unsigned read_links() noexcept;
  void work(unsigned packets, Time longest) noexcept;
  bool expects_another_request() noexcept;
  bool spin(Time longest) noexcept;

  Runtime& runtime_;
  ShmFabric& fabric_;
  PollingPolicy& policy_;
  bool retired_ = false;
  bool is_answering_ = false;
  Time last_request_for_data_ = 0;
  Time next_forestalling_ = 0;
  unsigned requests_to_sleep_through_ = 0;
  std::atomic<Time> period_ = 0;
  std::atomic<unsigned> polled_ticks_ = 0;  ///< in a row
};

}  // namespace verbsmith::soft
