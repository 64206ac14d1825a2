// An RDMA device in software: its objects, and the transports that move their data.
//
// An engine knows no process, thread, socket or ABI. Front ends call its objects, packets come and go through
// a Fabric, and time comes from a Clock. It has no lock either: its owner lets one thread in at a time.
#pragma once

#include <deque>

#include "soft/engine/device.hpp"
#include "soft/engine/fabric.hpp"
#include "soft/engine/fault_injector.hpp"
#include "soft/engine/key_table.hpp"
#include "soft/engine/number_table.hpp"
#include "soft/engine/scheduler.hpp"

namespace verbsmith::soft {

class Srq;
class Wq;

class Engine {
 public:
  /// With `no`, every packet takes the general path, which must give the same results.
  enum class FastPaths : bool { no, yes };

  /// Its objects must be destroyed before it is. The arguments need not be constructed yet.
  Engine(Clock& clock, Fabric& fabric, FastPaths fast_paths = FastPaths::yes) noexcept
      : router_(&fabric),
        scheduler_(clock, scratch_),
        clock_(clock),
        fabric_(fabric),
        fast_paths_(fast_paths) {}
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// `addresses` become the GIDs of its Ethernet ports.
  Device& add_device(const DeviceProfile& profile, std::span<const ibv_gid_entry> addresses);
  [[nodiscard]] std::deque<Device>& devices() noexcept { return devices_; }
  [[nodiscard]] const std::deque<Device>& devices() const noexcept { return devices_; }

  /// Sets the upper bits of its QP and SRQ numbers. A change orphans the QPs that it has.
  void set_slot(std::uint32_t slot) noexcept;
  /// For a forked child: orphans all QPs, and forgets their timers and subscriptions.
  void forget_traffic() noexcept;
  /// Changes whenever QPs are orphaned.
  [[nodiscard]] std::uint32_t generation() const noexcept { return generation_; }

  /// Hands an arriving packet to its QP.
  void receive(const Packet& packet) noexcept;

  /// Calls the timers that are due, and returns when the next one is.
  std::optional<Time> run_timers() noexcept;
  [[nodiscard]] bool has_timers() const noexcept {
    return scheduler_.has_started_timers() || !timers_.empty();
  }

  /// Returns an id for `unsubscribe`.
  std::uint32_t subscribe(const Subscription& subscription);
  void unsubscribe(std::uint32_t id) noexcept;
  [[nodiscard]] Subscriptions& subscriptions() noexcept { return subscriptions_; }

  /// Where the transports find their paths: the fabric, or a layer that wraps the fabric's paths.
  [[nodiscard]] Router& router() const noexcept { return *router_; }
  void set_router(Router& router) noexcept { router_ = &router; }

  /// Null while no fault rule is in force.
  [[nodiscard]] FaultInjector* faults() const noexcept { return faults_; }
  void set_faults(FaultInjector* faults) noexcept { faults_ = faults; }

  [[nodiscard]] Time now() const noexcept { return clock_.now(); }
  [[nodiscard]] Fabric& fabric() const noexcept { return fabric_; }
  [[nodiscard]] Scheduler& scheduler() noexcept { return scheduler_; }
  [[nodiscard]] bool has_fast_paths() const noexcept { return fast_paths_ == FastPaths::yes; }

  [[nodiscard]] KeyTable& keys() noexcept { return keys_; }
  [[nodiscard]] NumberTable<Qp>& qps() noexcept { return qps_; }
  [[nodiscard]] NumberTable<Srq>& xrc_srqs() noexcept { return xrc_srqs_; }
  /// These numbers are in slot 0, which no engine has, so none is that of a QP on the same CQ.
  [[nodiscard]] NumberTable<Wq>& work_queues() noexcept { return work_queues_; }

  /// A handle for an object, as the kernel's uverbs gives out. They are unique in the engine.
  std::uint32_t new_handle() noexcept { return ++last_handle_; }

 private:
  Router* router_;
  FaultInjector* faults_ = nullptr;
  std::uint32_t generation_ = 1;
  std::uint32_t slot_ = 0;
  KeyTable keys_;
  NumberTable<Qp> qps_;
  Scheduler scheduler_;

  Clock& clock_;
  Fabric& fabric_;
  FastPaths fast_paths_;
  std::uint32_t last_handle_ = 0;
  std::uint32_t last_subscription_ = 0;
  std::deque<Device> devices_;
  NumberTable<Srq> xrc_srqs_;
  NumberTable<Wq> work_queues_;
  Subscriptions subscriptions_;
  TimerWheel timers_;
  alignas(64) Scheduler::Scratch scratch_;
};

}  // namespace verbsmith::soft
