#pragma once

#include <atomic>

namespace verbsmith::soft {

class Shard;

/// Where the engine's owner notes which of its locks guards an object. The engine itself never reads it.
class ShardMember {
 public:
  /// Null while the lock of the whole engine guards it. May be called without any lock.
  [[nodiscard]] Shard* shard() const noexcept { return shard_.load(std::memory_order_acquire); }
  void set_shard(Shard* shard) noexcept { shard_.store(shard, std::memory_order_release); }

 private:
  std::atomic<Shard*> shard_ = nullptr;
};

}  // namespace verbsmith::soft
