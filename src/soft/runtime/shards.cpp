#include "soft/runtime/shards.hpp"

#include <mutex>

#include "soft/engine/islands.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint32_t most_handovers = 1 << 16;
/// A split that has lasted this long has repaid its cost.
constexpr Time worthwhile_split = 5 * millisecond;

}  // namespace

void Shard::take(const Island& island) {
  members_.reserve(members_.size() + island.qps.size() + island.cqs.size());
  qps_.insert(qps_.end(), island.qps.begin(), island.qps.end());
  members_.insert(members_.end(), island.qps.begin(), island.qps.end());
  members_.insert(members_.end(), island.cqs.begin(), island.cqs.end());
  for (Qp* qp : island.qps) qp->set_scheduler(scheduler_);
  for (ShardMember* member : std::span(members_).last(island.qps.size() + island.cqs.size()))
    member->set_shard(this);
}

void Shard::give_back() noexcept {
  for (ShardMember* member : members_) member->set_shard(nullptr);
  for (Qp* qp : qps_) qp->set_scheduler(engine_.scheduler());
  members_.clear();
  qps_.clear();
  while (Timer* timer = scheduler_.started_timers().pop_front()) engine_.scheduler().start_timer(*timer);
}

bool Shards::count_contention() noexcept {
  const void* thread = __builtin_thread_pointer();
  // Finding the islands takes as long as there are QPs.
  if (std::exchange(last_thread_, thread) == thread ||
      ++handovers_ < handovers_to_split_ + engine_.qps().count())
    return false;
  handovers_ = 0;
  handovers_to_split_ = std::min(2 * handovers_to_split_, most_handovers);
  return true;
}

void Shards::split(void (*first_use_hook)() noexcept) noexcept {
  errno_result([&] {
    const std::vector<Island> islands = find_islands(engine_);
    if (islands.size() < 2) return;
    is_split_ = true;
    split_at_ = engine_.now();
    for (std::size_t index = 0; index < islands.size(); ++index) {
      std::unique_ptr<Shard>& shard = shards_[index % shards_.size()];
      if (!shard) {
        shard = std::make_unique<Shard>(engine_);
        shard->lock().set_first_use_hook(first_use_hook);
        made_.store(index + 1, std::memory_order_release);
      }
      const std::lock_guard lock(shard->lock());
      if (index < shards_.size()) shard->lock().allow_bias();
      shard->take(islands[index]);
    }
  });
}

bool Shards::merge() noexcept {
  for (const auto& shard : std::span(shards_).first(made_)) {
    if (!shard->lock().lock()) return false;
    shard->give_back();
    shard->lock().unlock();
  }
  is_split_ = false;
  if (engine_.now() - split_at_ >= worthwhile_split) handovers_to_split_ = fewest_handovers;
  return true;
}

}  // namespace verbsmith::soft
