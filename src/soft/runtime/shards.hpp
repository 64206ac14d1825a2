// Lets threads with their own QPs and CQs post and poll side by side, as on a NIC.
//
// When threads keep taking the engine's lock from each other, it is split: each island (engine/islands.hpp)
// goes to a shard, which has a lock of its own. Any other use of the engine merges the shards again, so only
// posts and polls know of them.
#pragma once

#include <memory>

#include "soft/engine/engine.hpp"
#include "soft/engine/shard_member.hpp"
#include "soft/runtime/biased_lock.hpp"

namespace verbsmith::soft {

struct Island;

class alignas(128) Shard final : private Clock {
 public:
  explicit Shard(Engine& engine) noexcept : scheduler_(*this, scratch_), engine_(engine) {}

  [[nodiscard]] BiasedLock& lock() noexcept { return lock_; }

  /// Does the queued work. False if a timer is left running, for which the shards must be merged.
  [[nodiscard]] bool settle() noexcept {
    scheduler_.settle();
    return scheduler_.stop_idle_timers();
  }

  // These need both the engine's lock and the shard's.
  void take(const Island& island);
  void give_back() noexcept;

 private:
  [[nodiscard]] Time now() const noexcept override { return engine_.now(); }
  bool start_ticking() noexcept override { return true; }

  BiasedLock lock_;
  Scheduler scheduler_;
  Engine& engine_;
  std::vector<Qp*> qps_;
  std::vector<ShardMember*> members_;
  Scheduler::Scratch scratch_;
};

/// Its members need the engine's lock, unless they say otherwise.
class Shards {
 public:
  explicit Shards(Engine& engine) noexcept : engine_(engine) {}

  [[nodiscard]] bool is_split() const noexcept { return is_split_; }

  /// Counts a post or a poll that had to take the engine's lock without the bias. True if it is time to try
  /// `split`.
  bool count_contention() noexcept;

  /// Does nothing unless there are several islands. The engine must have no timer.
  void split(void (*first_use_hook)() noexcept) noexcept;
  /// False if a shard's lock is abandoned.
  [[nodiscard]] bool merge() noexcept;

  // These need no lock.
  [[nodiscard]] bool is_held_by_caller() const noexcept {
    bool is_held = false;
    for_each_lock([&](const BiasedLock& lock) { is_held |= lock.is_held_by_caller(); });
    return is_held;
  }
  void for_each_lock(auto visit) const noexcept {
    for (const auto& shard : std::span(shards_).first(made_.load(std::memory_order_acquire)))
      visit(shard->lock());
  }

 private:
  static constexpr std::uint32_t fewest_handovers = 64;

  Engine& engine_;
  bool is_split_ = false;
  const void* last_thread_ = nullptr;
  std::uint32_t handovers_ = 0;
  std::uint32_t handovers_to_split_ = fewest_handovers;
  Time split_at_ = 0;
  /// Never destroyed, since a thread may be on its way to one's lock.
  std::array<std::unique_ptr<Shard>, 64> shards_;
  std::atomic<std::size_t> made_ = 0;
};

}  // namespace verbsmith::soft
