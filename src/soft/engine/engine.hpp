// An RDMA device in software: its objects, and the transports that move their data.
//
// An engine knows no process, thread, socket or ABI. Front ends call its objects, packets come and go through
// a Fabric, and time comes from a Clock. It has no lock either: its owner lets one thread in at a time.
#pragma once

#include <deque>
#include <set>

#include "soft/counters.hpp"
#include "soft/engine/checker.hpp"
#include "soft/engine/device.hpp"
#include "soft/engine/fabric.hpp"
#include "soft/engine/fault_injector.hpp"
#include "soft/engine/key_table.hpp"
#include "soft/engine/number_table.hpp"
#include "soft/engine/scheduler.hpp"

namespace verbsmith::soft {

class Cq;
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

  /// Null if it has none of that name.
  [[nodiscard]] Device* find_device(std::string_view name) noexcept;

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
  void set_faults(FaultInjector* faults) noexcept {
    faults_ = faults;
    may_block_arrivals_ = faults != nullptr || has_dead_port_;
    are_posts_watched_ = faults != nullptr || checker_ != nullptr;
  }

  /// Null unless the application's behaviour is checked. Set it before there are objects.
  [[nodiscard]] Checker* checker() const noexcept { return checker_; }
  void set_checker(Checker& checker) noexcept {
    checker_ = &checker;
    are_posts_watched_ = true;
  }
  /// True if there are `faults` or a `checker`.
  [[nodiscard]] bool are_posts_watched() const noexcept { return are_posts_watched_; }

  /// `witness` is called from any thread that moves data, at least the first time that it does. Set it before
  /// there are QPs.
  void set_witness(void (*witness)() noexcept) noexcept { witness_ = witness; }
  [[nodiscard]] bool has_witness() const noexcept { return witness_ != nullptr; }
  void note_traffic() const noexcept {
    if (witness_ != nullptr) [[unlikely]] {
      witness_();
    }
  }

  /// What a port's QPs had counted when they were reset or destroyed.
  [[nodiscard]] Counters& past_counters(const Device& device, const Port& port) noexcept {
    return past_counters_[device.index()][&port - device.ports().data()];
  }

  /// Sets those, and the counters of all QPs, to zero.
  void clear_counters();

  [[nodiscard]] Time now() const noexcept { return clock_.now(); }
  [[nodiscard]] Fabric& fabric() const noexcept { return fabric_; }
  [[nodiscard]] Scheduler& scheduler() noexcept { return scheduler_; }
  [[nodiscard]] bool has_fast_paths() const noexcept { return fast_paths_ == FastPaths::yes; }

  [[nodiscard]] KeyTable& keys() noexcept { return keys_; }
  [[nodiscard]] NumberTable<Qp>& qps() noexcept { return qps_; }
  /// Also finds the copies of other engines' QPs.
  [[nodiscard]] Qp* find_qp(std::uint32_t number) const noexcept;
  /// Of this engine or, in a domain that has a name, of another. Null if the domain has no such QP.
  [[nodiscard]] std::shared_ptr<Qp> find_xrc_receive_qp(const std::shared_ptr<const XrcDomain>& domain,
                                                        std::uint32_t number);
  [[nodiscard]] SharedQps& shared_qps() noexcept { return shared_qps_; }
  [[nodiscard]] List<Cq>& cqs() noexcept { return cqs_; }
  [[nodiscard]] List<Srq>& srqs() noexcept { return srqs_; }
  [[nodiscard]] NumberTable<Srq>& xrc_srqs() noexcept { return xrc_srqs_; }
  /// These numbers are in slot 0, which no engine has, so none is that of a QP on the same CQ.
  [[nodiscard]] NumberTable<Wq>& work_queues() noexcept { return work_queues_; }

  /// A handle for an object, as the kernel's uverbs gives out. They are unique in the engine.
  std::uint32_t new_handle() noexcept { return ++last_handle_; }

 private:
  [[gnu::noinline]] void receive_slowly(Qp* qp, const Packet& packet) noexcept;
  void answer_for_missing_qp(const Header& request) noexcept;

  Router* router_;
  FaultInjector* faults_ = nullptr;
  bool may_block_arrivals_ = false;
  bool has_dead_port_ = false;
  bool are_posts_watched_ = false;
  void (*witness_)() noexcept = nullptr;
  std::uint32_t generation_ = 1;
  std::uint32_t slot_ = 0;
  KeyTable keys_;
  NumberTable<Qp> qps_;
  Scheduler scheduler_;

  Clock& clock_;
  Fabric& fabric_;
  FastPaths fast_paths_;
  Checker* checker_ = nullptr;
  std::uint32_t last_handle_ = 0;
  std::uint32_t last_subscription_ = 0;
  std::deque<Device> devices_;
  NumberTable<Srq> xrc_srqs_;
  NumberTable<Wq> work_queues_;
  Subscriptions subscriptions_;
  TimerWheel timers_;
  List<Cq> cqs_;
  List<Srq> srqs_;
  std::vector<std::vector<Counters>> past_counters_;
  SharedQps shared_qps_{*this};
  std::set<std::pair<std::uint32_t, std::uint32_t>> asked_to_repeat_;  ///< XRC requesters, with their peers
  alignas(64) Scheduler::Scratch scratch_;
};

}  // namespace verbsmith::soft
