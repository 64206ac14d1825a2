// Learns of registered memory that goes away: from userfaultfd, which sees every route to the kernel, and
// from `free`.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "soft/os/memory_map.hpp"
#include "soft/strict/range_index.hpp"

namespace verbsmith::soft::strict {

struct Loss {
  enum class Kind : std::uint8_t { unmapped, moved, discarded, freed };

  [[nodiscard]] static const char* name_of(Kind kind) noexcept;

  Range range;
  Kind kind = Kind::unmapped;
  std::uintptr_t caller = 0;  ///< of `free`
};

/// The memory of one region.
struct WatchedPages : IndexedRange {
  std::atomic<bool> is_watched = false;  ///< the kernel tells of it
  std::atomic<bool> is_stale = false;    ///< in some page
  bool is_shared = false;
  bool is_on_demand = false;  ///< so it is never stale
  Range mappings;             ///< what the kernel was asked to tell of
  // Under the watch's lock.
  std::vector<bool> stale_pages;
  Loss::Kind latest_loss = Loss::Kind::unmapped;
};

/// A thread that unmaps watched memory waits, perhaps with the allocator's lock or the engine's, until the
/// reader has taken its event. So the reader takes only the lock of this class, under which nobody allocates
/// or waits. All members but `note_free` need the engine's lock.
class PageWatch {
 public:
  PageWatch();

  /// Returns why the kernel will not tell of these pages, or nothing if it will. `areas` may be empty.
  std::optional<std::string> add(WatchedPages& pages, std::span<const MappedArea> areas);
  /// For pages that are on demand.
  void add_for_frees(WatchedPages& pages) noexcept;
  void remove(WatchedPages& pages) noexcept;
  /// The two must have the same range.
  void copy_losses(const WatchedPages& from, WatchedPages& to) noexcept;
  /// For a loss that the caller has found by itself.
  void mark(const Loss& loss) noexcept;
  /// How a page of `range` was lost, if any was.
  [[nodiscard]] std::optional<Loss::Kind> staleness(const WatchedPages& pages, Range range) noexcept;
  void for_each_overlapping(Range range, auto visit) const { regions_.for_each_overlapping(range, visit); }

  /// Any thread may call it, at any time.
  void note_free(Range block, std::uintptr_t caller) noexcept;

  /// While this is false, `is_stale` is up to date.
  [[nodiscard]] bool has_news() const noexcept { return has_news_.load(std::memory_order_acquire); }
  struct News {
    std::span<const Loss> losses;
    Range untold;  ///< covers those that could not be noted
  };
  /// What has happened since the last call. It is valid until the next.
  News take_news() noexcept;

  /// False in a child, until `after_fork`. Needs no lock.
  [[nodiscard]] bool is_of_this_process() const noexcept;

  /// False once the reader has ended, or the program has closed its descriptor.
  [[nodiscard]] bool is_reading() const noexcept;
  /// Ends the reader if it has nothing to watch.
  void rest() noexcept;
  void after_fork() noexcept;

 private:
  class Reader;
  class Lock;

  static constexpr unsigned granule_shift = 16;

  void count_granules(Range range, int change) noexcept;
  void record(const Loss& loss, bool spares_shared) noexcept;
  void unwatch_all() noexcept;
  [[nodiscard]] bool is_any_watched(Range range) const noexcept;
  void release_mappings(const WatchedPages& pages);

  std::atomic<bool> is_locked_ = false;
  std::atomic<bool> has_news_ = false;
  RangeIndex<WatchedPages> regions_;
  std::atomic<std::size_t> shared_regions_ = 0;
  // Neither grows beyond its first capacity.
  std::vector<Loss> losses_;
  std::vector<Loss> taken_losses_;
  Range untold_;
  std::atomic<bool> has_missed_a_free_ = false;
  std::atomic<pid_t> process_;
  /// How many regions lie in each 64 KiB, folded. Most calls of `free` look no further.
  std::array<std::atomic<int>, 4096> granules_{};
  std::shared_ptr<Reader> reader_;
  std::string refusal_;  ///< why there can be no reader
};

}  // namespace verbsmith::soft::strict
