// A process's side of `verbsmith ps` and `verbsmith fault`.
#pragma once

#include <atomic>
#include <map>

#include "soft/fabric/names/names.hpp"
#include "soft/time.hpp"
#include "soft/wire/management.hpp"

namespace verbsmith::soft {

class Runtime;

/// Every member but `answer` and `is_snapshot_due` needs the engine's lock.
///
/// No daemon keeps a fabric's partitions, so each process keeps them all, and one that joins asks the others.
/// They end with the last process, and so never linger into a later run.
class Management {
 public:
  explicit Management(Runtime& runtime) noexcept : runtime_(runtime) {}

  /// Reads a request, carries it out, and replies. It takes the lock itself.
  void answer(const Descriptor& socket);

  void on_join();
  void on_leave() noexcept;

  /// The connection manager's listeners, each under a key of the caller's.
  void add_listener(const void* key, const ListenerRecord& listener) { listeners_[key] = listener; }
  void remove_listener(const void* key) noexcept { listeners_.erase(key); }
  void forget_listeners() noexcept { listeners_.clear(); }

  /// True if the fault layer has the rules with that id for one of the fabric's partitions.
  [[nodiscard]] bool is_of_a_cut(std::uint64_t rules) const noexcept;

  // A process that is stopped cannot answer, so the helper leaves a snapshot of its status after each change.

  /// True if that is the first change since the latest snapshot.
  bool note_change() noexcept {
    return !has_changed_.load(std::memory_order_relaxed) && !has_changed_.exchange(true);
  }
  [[nodiscard]] bool is_snapshot_due() const noexcept;
  /// Returns when to be called again.
  std::optional<Time> update_snapshot() noexcept;

 private:
  struct Cut {
    Partition hosts;
    std::uint64_t rules;  ///< their id with the fault layer; 0 if this host is on neither side
  };

  std::uint32_t carry_out(const ManagementRequest& request);
  std::uint32_t lift_rules(std::string_view text);
  std::uint32_t partition(const Partition& hosts);
  /// Null stands for all.
  std::uint32_t heal(const Partition* hosts);
  /// With at most `most` objects of each kind.
  [[nodiscard]] Status status(std::size_t most) const;

  Runtime& runtime_;
  std::vector<Cut> cuts_;
  Claim has_cuts_;
  std::map<const void*, ListenerRecord> listeners_;
  Claim snapshot_;  ///< its last descriptor is the file
  std::atomic<bool> has_changed_ = false;
  std::atomic<Time> next_snapshot_ = 0;
};

}  // namespace verbsmith::soft
