// The ways to the engine's lock or a shard's, for a thread that the engine's is not biased towards.
#include "soft/runtime/guards.hpp"

namespace verbsmith::soft {
namespace {

/// `exit` destroys its thread's thread-local objects before it runs any handler. If it was called from a
/// signal handler in the middle of a verb, the lock is never released, and a handler may go on to join a
/// thread that waits for it.
struct ExitWatch {
  ~ExitWatch() {
    if (Runtime::is_interrupted()) Runtime::get().abandon_locks();
  }
};

}  // namespace

void refuse_if_interrupted() {
  if (Runtime::is_interrupted()) refuse(EDEADLK, "a signal handler has interrupted another verb");
}

void Runtime::watch_for_exit() noexcept { [[maybe_unused]] static thread_local const ExitWatch watch; }

void Runtime::abandon_locks() noexcept {
  lock_.abandon();
  shards_.for_each_lock([](BiasedLock& lock) { lock.abandon(); });
}

bool Runtime::is_interrupted() noexcept {
  const Runtime* runtime = instance_.load(std::memory_order_acquire);
  return runtime != nullptr && (runtime->is_held_by_caller() || runtime->lock_.is_abandoned());
}

bool Runtime::merge_split_shards() noexcept {
  if (!shards_.merge()) return false;
  lock_.suspend_bias(false);
  return true;
}

BiasedLock* Runtime::lock_contended(const ShardMember& object) noexcept {
  if (Shard* shard = object.shard(); shard != nullptr && shard->lock().try_lock_biased()) {
    if (object.shard() == shard) [[likely]] {
      return &shard->lock();
    }
    shard->lock().unlock();
  }
  return lock_slowly(object);
}

BiasedLock* Runtime::lock_slowly(const ShardMember& object) noexcept {
  for (;;) {
    if (Shard* shard = object.shard()) {
      if (!shard->lock().lock()) return nullptr;
      if (object.shard() == shard) return &shard->lock();
      shard->lock().unlock();
      continue;
    }
    if (!lock_unmerged()) return nullptr;
    if (object.shard() == nullptr) {
      if (!merge_shards()) return nullptr;
      if (shards_.count_contention()) try_to_split();
      if (object.shard() == nullptr) return merge_shards() ? &lock_ : nullptr;
    }
    lock_.unlock();
  }
}

void Runtime::try_to_split() noexcept {
  // Without the bias, a shard's lock would cost more than the split gains.
  if (!lock_.allows_bias()) return;
  const Uninterrupted uninterrupted;
  // Polls of a shard's CQs will not read the links.
  prepare_to_sleep();
  run_timers();
  if (engine_.has_timers() || !fabric_.is_idle()) return;
  shards_.split(watch_for_exit);
  lock_.suspend_bias(shards_.is_split());
}

void Runtime::unlock(Shard& shard) noexcept {
  const bool has_no_timer = shard.settle();
  shard.lock().unlock();
  if (!has_no_timer) [[unlikely]] {
    const LockGuard merges;
  }
}

}  // namespace verbsmith::soft
