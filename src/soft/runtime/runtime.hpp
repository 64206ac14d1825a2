// What a process has once: an engine on the shared-memory fabric, the lock around it, and the threads that
// keep it going. Front ends reach the engine through the guards of guards.hpp.
#pragma once

#include <memory>

#include "soft/fabric/shm/shm_fabric.hpp"
#include "soft/os/interruptions.hpp"
#include "soft/os/worker.hpp"
#include "soft/runtime/management.hpp"
#include "soft/runtime/polling_policy.hpp"
#include "soft/runtime/shards.hpp"

namespace verbsmith::soft {

class CaptureLayer;
class Cq;
class FaultLayer;
class Helper;

/// Something that a forked child must repair before it uses the device.
class ForkAware {
 public:
  virtual void after_fork() noexcept = 0;

  ListHook<ForkAware> fork_hook{this};

 protected:
  ~ForkAware() = default;
};

/// A front end's own descriptors, as one that the reactor watches for it.
class ControlPlane {
 public:
  virtual ~ControlPlane() = default;

  [[nodiscard]] virtual const Descriptor& descriptor() const noexcept = 0;
  /// Called while that is readable, by one thread at a time, and without the engine's lock.
  virtual void serve() noexcept = 0;
  /// A partition has begun or ended. Called under the engine's lock.
  virtual void on_partition() noexcept = 0;
  /// Acts on that, and on the devices' events, now. Called without the engine's lock.
  virtual void catch_up() = 0;
};

/// Every member but `devices`, the static ones and those for locking needs the lock.
class Runtime final : private Clock, private ShmFabric::Host {
 public:
  static Runtime& get() noexcept {
    Runtime* runtime = instance_.load(std::memory_order_acquire);
    return runtime != nullptr ? *runtime : create();
  }

  /// True in a signal handler that has interrupted this thread's post or poll, and on every thread once such
  /// a handler has called `exit`. The engine is then in the middle of a change, and nothing may touch it.
  [[nodiscard]] static bool is_interrupted() noexcept;

  [[nodiscard]] BiasedLock& lock() noexcept { return lock_; }
  [[nodiscard]] Engine& engine() noexcept { return engine_; }
  [[nodiscard]] ShmFabric& fabric() noexcept { return fabric_; }
  [[nodiscard]] PollingPolicy& policy() noexcept { return policy_; }
  [[nodiscard]] Management& management() noexcept { return management_; }

  /// Has the helper renew the snapshot of the process's status.
  void note_change() noexcept {
    if (management_.note_change()) engine_.scheduler().keep_ticking();
  }

  /// Those of VERBSMITH_PROFILE, made at the first call. Throws a Refusal if the profile is bad.
  std::deque<Device>& devices();

  // Locking, in locking.cpp. The guards use these.

  /// Takes the lock of the whole engine. False if it `is_interrupted`.
  [[nodiscard]] bool lock_engine() noexcept {
    return lock_.try_lock_biased() || (lock_unmerged() && merge_shards());
  }
  /// The same, but the shards may be split.
  [[nodiscard]] bool lock_unmerged() noexcept { return !shards_.is_held_by_caller() && lock_.lock(); }
  [[nodiscard]] bool is_split() const noexcept { return shards_.is_split(); }

  /// Takes whichever lock guards a QP or a CQ: the engine's or its shard's. Null if it `is_interrupted`.
  [[nodiscard]] BiasedLock* lock_for(const ShardMember& object) noexcept {
    // While the engine's is biased, there are no shards.
    return lock_.try_lock_biased() ? &lock_ : lock_contended(object);
  }
  static void unlock(Shard& shard) noexcept;

  [[nodiscard]] bool is_held_by_caller() const noexcept {
    return lock_.is_held_by_caller() || shards_.is_held_by_caller();
  }
  void abandon_locks() noexcept;

  // Membership, in runtime.cpp.

  /// Takes a slot and starts the helper, unless that is done.
  void join();
  /// The same, and learns the fabric's subscriptions. Lets go of the lock meanwhile.
  void follow_subscriptions();
  /// Gives up the slot and the links, unless packets or timers are still waiting. Returns the helper, which
  /// has been stopped, to be joined without the lock; or null.
  [[nodiscard]] std::shared_ptr<Worker> leave_if_idle();

  /// Joins, and has the helper serve `control` in place of any earlier one.
  void set_control_plane(std::shared_ptr<ControlPlane> control);
  [[nodiscard]] const std::shared_ptr<ControlPlane>& control_plane() const noexcept { return control_plane_; }

  void repair_after_fork(ForkAware& object) noexcept { fork_aware_.push_back(object.fork_hook); }

  // The layers around the fabric's paths.

  FaultLayer& faults();
  [[nodiscard]] bool delays_packets() const noexcept;
  /// Throws a Refusal if the file cannot be used.
  void start_capture(std::string file);

  // Progress, in progress.cpp.

  /// The application polls a CQ, which `has_completions` already or not.
  void poll(bool has_completions) noexcept {
    if (policy_.count_poll(has_completions)) poll_links(has_completions);
  }

  /// Unlocks after a poll for which PollingPolicy::should_pause, and lets another process have the CPU.
  void unlock_and_pause(const Cq& cq) noexcept;
  [[nodiscard]] bool has_napping_pollers() const noexcept { return has_napping_pollers_.load() != 0; }
  void wake_napping_pollers() noexcept;

  /// The application may go to sleep: peers must ring the doorbell from now on.
  void prepare_to_sleep() noexcept;

  /// Returns when the next timer is due.
  std::optional<Time> run_timers(ShmFabric::Caller caller = ShmFabric::Caller::other) noexcept;

  /// Calls `body` without the lock.
  void unlocked(auto&& body) {
    engine_.scheduler().settle();
    lock_.unlock();
    body();
    relock();
  }

  /// Waits, without the lock, until `done()` holds under it. Only for waits that are rare and on the control
  /// path.
  void wait_until(auto&& done) {
    for (Time pause = 20 * microsecond; !done(); pause = std::min(2 * pause, 10 * millisecond)) {
      unlocked([pause] { sleep_interruptibly(pause); });
    }
  }

 private:
  Runtime() noexcept;
  ~Runtime() override;
  [[gnu::cold]] static Runtime& create() noexcept;
  static void sleep_interruptibly(Time duration) noexcept;
  static void watch_for_exit() noexcept;
  BiasedLock* lock_contended(const ShardMember& object) noexcept;
  [[gnu::noinline]] BiasedLock* lock_slowly(const ShardMember& object) noexcept;
  bool merge_shards() noexcept { return !shards_.is_split() || merge_split_shards(); }
  bool merge_split_shards() noexcept;
  [[gnu::cold]] void try_to_split() noexcept;
  void relock() noexcept;
  void start_child() noexcept;
  void leave_after_fork() noexcept;
  std::shared_ptr<Worker> leave() noexcept;
  [[nodiscard]] bool has_descriptors() const noexcept;

  void poll_links(bool has_completions) noexcept;
  [[gnu::noinline]] bool attend_to_timers() noexcept;
  [[gnu::cold]] void rejoin_if_cut_off() noexcept;

  [[nodiscard]] Time now() const noexcept override;
  bool start_ticking() noexcept override;
  void watch(int descriptor) override;
  void unwatch(int descriptor) noexcept override;
  void on_peers_changed(long peers, long cpus) noexcept override { policy_.set_peers(peers, cpus); }
  [[nodiscard]] bool will_return() const noexcept override { return policy_.will_return(); }
  [[nodiscard]] bool has_time_to_copy(bool peer_polls) const noexcept override {
    return policy_.has_time_to_copy(peer_polls);
  }

  static inline std::atomic<Runtime*> instance_ = nullptr;

  BiasedLock lock_;
  PollingPolicy policy_;
  Engine engine_;
  ShmFabric fabric_;
  Shards shards_;
  Management management_{*this};
  std::deque<DeviceProfile> profiles_;

  std::shared_ptr<Helper> helper_;
  std::shared_ptr<ControlPlane> control_plane_;
  std::unique_ptr<CaptureLayer> capture_;
  std::unique_ptr<FaultLayer> faults_;
  std::atomic<std::uint32_t> has_napping_pollers_ = 0;  ///< a futex
  Time subscriptions_deadline_ = 0;
  Time next_descriptor_check_ = 0;
  List<ForkAware> fork_aware_;
  bool forks_in_handler_ = false;
};

}  // namespace verbsmith::soft
