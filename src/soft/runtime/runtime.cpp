// The process's instance: its making, its place on the fabric, and fork.
#include "soft/runtime/runtime.hpp"

#include <pthread.h>
#include <unistd.h>

#include "soft/fabric/capture/capture_layer.hpp"
#include "soft/fabric/faults/fault_layer.hpp"
#include "soft/os/clock.hpp"
#include "soft/runtime/guards.hpp"
#include "soft/runtime/helper.hpp"
#include "soft/runtime/ledger.hpp"
#include "soft/runtime/strict_exit.hpp"
#include "soft/runtime/witness.hpp"
#include "soft/stay_loaded.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::soft {
namespace {

// How long to wait for the other processes' multicast joins and flow rules. One that is stopped in a debugger
// must not block us; it misses our packets until it has replied.
constexpr Time subscriptions_timeout = 2 * second;
constexpr Time delayed_packets_timeout = second;

}  // namespace

Runtime::Runtime() noexcept : engine_(*this, fabric_), fabric_(engine_, *this), shards_(engine_) {
  lock_.set_first_use_hook(watch_for_exit);
}

Runtime::~Runtime() = default;

Runtime& Runtime::create() noexcept {
  // Not on the heap, since `get` has no way to report that memory has run out. Never destroyed, since the
  // helper may outlive static destructors.
  alignas(Runtime) static std::array<std::byte, sizeof(Runtime)> storage;
  stay_loaded();
  static Runtime* const runtime = [] {
    watch_forks();
    Worker::set_up([]() noexcept { return !is_interrupted(); });
    auto* made = new (storage.data()) Runtime;
    instance_ = made;
    ::pthread_atfork([] { get().forks_in_handler_ = !get().lock_engine(); },
                     [] {
                       if (!get().forks_in_handler_) get().lock_.unlock();
                     },
                     [] { get().start_child(); });
    return made;
  }();
  return *runtime;
}

std::deque<Device>& Runtime::devices() {
  [[maybe_unused]] static const bool made = [this] {
    const auto& profiles = device_profiles();
    const ThisHost& host = ThisHost::get();
    const auto addresses = host.gids();
    Checker* checker = strict::start_from_environment(engine_, look_at_requests_left);
    const ControlGuard guard;
    start_witness_from_environment(engine_);
    if (checker != nullptr) engine_.set_checker(*checker);
    engine_.devices().clear();
    for (const auto& profile : profiles) {
      host.personalise(profiles_.emplace_back(profile));
      engine_.add_device(profiles_.back(), addresses);
    }
    return true;
  }();
  return engine_.devices();
}

void Runtime::start_child() noexcept {
  lock_.forget_other_threads();
  shards_.for_each_lock([](BiasedLock& lock) { lock.forget_other_threads(); });
  if (forks_in_handler_) {
    // The interrupted verb goes on if the handler returns. It needs its objects, but must not reach a peer.
    fabric_.cut_off();
    lock_.repair_later([]() noexcept { get().leave_after_fork(); });
  } else {
    leave_after_fork();
    lock_.unlock();
  }
}

void Runtime::leave_after_fork() noexcept {
  const Uninterrupted uninterrupted;
  fabric_.forget();
  engine_.forget_traffic();
  helper_.reset();
  control_plane_.reset();
  management_.on_leave();
  management_.forget_listeners();
  policy_.reset();
  if (faults_) faults_->after_fork();
  if (strict::is_in_force()) strict::after_fork();

  List<ForkAware> waiting;
  fork_aware_.move_to(waiting);
  while (ForkAware* object = waiting.pop_front()) {
    repair_after_fork(*object);
    object->after_fork();
  }
}

bool Runtime::has_descriptors() const noexcept {
  return helper_ && helper_->has_descriptors() && fabric_.has_socket();
}

void Runtime::join() {
  if (has_descriptors()) return;
  // If the application has closed the descriptors, its QPs go on in the same slot.
  const auto previous = fabric_.slot();
  leave();
  try {
    helper_ = std::make_shared<Helper>(*this);
    fabric_.join(previous);
    if (control_plane_ && control_plane_->descriptor().get() >= 0)
      helper_->watch_once(control_plane_->descriptor().get());
    lock_.allow_bias();
    helper_->start();
    management_.on_join();
  } catch (...) {
    leave();
    throw;
  }
  if (engine_.has_timers()) engine_.scheduler().keep_ticking();
}

void Runtime::follow_subscriptions() {
  join();
  if (!fabric_.follows_subscriptions()) {
    fabric_.follow_subscriptions();
    subscriptions_deadline_ = now() + subscriptions_timeout;
  }
  wait_until([this] {
    fabric_.catch_up();
    return !fabric_.awaits_subscriptions() || now() >= subscriptions_deadline_;
  });
}

std::shared_ptr<Worker> Runtime::leave_if_idle() {
  // Packets that a fault rule delays are on the wire already, and the process may be about to call `_exit`.
  wait_until(
      [this, deadline = now() + delayed_packets_timeout] { return !delays_packets() || now() >= deadline; });
  fabric_.catch_up();
  const bool is_idle = !engine_.has_timers() && !fabric_.has_backlog() &&
                       std::ranges::none_of(engine_.devices(), &Device::has_listeners);
  if (strict::is_in_force()) strict::on_idle();
  return is_idle ? leave() : nullptr;
}

std::shared_ptr<Worker> Runtime::leave() noexcept {
  const auto helper = std::exchange(helper_, nullptr);
  if (!helper) return nullptr;
  helper->retire();
  hand_counters_to_ledger(engine_);
  management_.on_leave();
  fabric_.leave();
  policy_.note_silent_tick();
  engine_.scheduler().note_clock_stopped();
  return helper;
}

void Runtime::set_control_plane(std::shared_ptr<ControlPlane> control) {
  join();
  if (control == control_plane_) return;
  helper_->watch_once(control->descriptor().get());
  control_plane_ = std::move(control);
}

FaultLayer& Runtime::faults() {
  if (faults_) return *faults_;
  faults_ = std::make_unique<FaultLayer>(engine_, fabric_);
  faults_->set_partition_listener([this] {
    if (control_plane_) control_plane_->on_partition();
  });
  return *faults_;
}

bool Runtime::delays_packets() const noexcept { return faults_ && faults_->delay_line().holds_packets(); }

// Below the faults, so that it shows what reaches the wire.
void Runtime::start_capture(std::string file) {
  if (capture_) return;
  FaultLayer& above = faults();
  capture_ = std::make_unique<CaptureLayer>(engine_, fabric_, std::move(file));
  above.wrap(*capture_);
}

Time Runtime::now() const noexcept { return read_clock(); }

bool Runtime::start_ticking() noexcept {
  if (helper_) helper_->start_ticking();
  return helper_ != nullptr;
}

void Runtime::watch(int descriptor) { helper_->watch(descriptor); }

void Runtime::unwatch(int descriptor) noexcept {
  if (helper_) helper_->unwatch(descriptor);
}

void Runtime::sleep_interruptibly(Time duration) noexcept {
  const Interruptible interruptible;
  const timespec time = as_timespec(duration);
  ::nanosleep(&time, nullptr);
}

// If the lock has been abandoned meanwhile, the process is ending, and the caller cannot go on without it.
void Runtime::relock() noexcept {
  while (!lock_engine()) sleep_interruptibly(second);
}

}  // namespace verbsmith::soft
