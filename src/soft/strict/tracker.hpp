// The requests that the device owns, from their post to the poll of a completion that covers them, and what
// the program does to their memory meanwhile. All of it needs the engine's lock.
#pragma once

#include <unordered_map>

#include "soft/intrusive_list.hpp"
#include "soft/strict/call_stacks.hpp"
#include "soft/strict/memory/page_watch.hpp"
#include "soft/strict/pool.hpp"
#include "soft/strict/report/reporter.hpp"
#include "soft/strict/unkindness.hpp"

namespace verbsmith::soft::strict {

class Announcement;
class CheckedCq;
class CheckedQueue;
class CheckedRegion;
struct Entry;

/// What a report says of a request.
struct Posting {
  static constexpr std::uint8_t receive = 0xff;

  [[nodiscard]] bool is_receive() const noexcept { return opcode == receive; }
  [[nodiscard]] const char* operation() const noexcept;

  Place* place = nullptr;
  std::uint64_t id = 0;
  std::uint64_t serial = 0;  ///< within its queue
  std::uint32_t length = 0;
  std::uint8_t opcode = 0;
  bool has_id = false;
};

/// What some memory should hold. The requests that name the very same bytes share one.
struct Snapshot : IndexedRange {
  std::uint64_t digest = 0;
  Range gap;  ///< the word of the latest atomic, which the digest leaves out until the next look
  std::uint64_t verified_in_poll = 0;
  CheckedRegion* region = nullptr;
  std::uint32_t holders = 0;
  bool is_void = false;     ///< the device has written there, and the digest could not follow
  bool is_excused = false;  ///< a card's provider copies a small message there, unseen
  Snapshot* next_unused = nullptr;
};

/// The local or the remote bytes of a read or an atomic. Of several that are alike, only the latest is
/// indexed.
struct PendingAccess : IndexedRange {
  explicit PendingAccess(Entry* owner) noexcept : entry(owner) {}

  Entry* entry;
};

struct RemoteTarget {
  bool operator==(const RemoteTarget&) const = default;

  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint32_t process = 0;  ///< its slot on the fabric
};

/// One SGE of a request, or a request that has none to track.
struct Entry {
  /// A mistake that is reported once it is clear that the program has not given the request up.
  struct Charge {
    const char* what = nullptr;  ///< null if there is none
    Rule rule{};
    Finding::Stack cause{};
  };

  ListHook<Entry> hook{this};  ///< in its queue, and once it is complete in its CQ
  ListHook<Entry> region_hook{this};
  CheckedQueue* queue = nullptr;
  CheckedCq* cq = nullptr;
  Posting posting;
  Range bytes;
  Snapshot* snapshot = nullptr;
  bool has_seen_snapshot = false;  ///< that was up to date at the post
  bool is_relocated = false;       ///< its SGE has an iova
  std::uint32_t completion_number = 0;
  const void* address_handle = nullptr;
  Charge charge;
  RemoteTarget target;
  PendingAccess local{this};
  PendingAccess remote{this};
  Entry* next_unused = nullptr;
};

class Tracker {
 public:
  explicit Tracker(const Settings& settings)
      : reporter(settings), scrambler(settings.seed), seed(settings.seed) {}

  /// Takes in what has been unmapped or freed. Call it before any request comes or goes.
  void catch_up() noexcept {
    if (pages.has_news()) [[unlikely]] {
      take_news();
    }
  }

  Entry& add(CheckedQueue& queue, const Posting& posting);
  /// The device will read the entry's bytes, or with `is_written` write them.
  void watch(Entry& entry, CheckedRegion& region, bool is_written);
  /// The program has polled a completion that covers it.
  void finish(Entry& entry) noexcept;
  /// The program may have run since the last look at the snapshots.
  void begin_poll() noexcept { ++polls_; }
  /// It ends with no poll, and nothing is held against it.
  void drop(Entry& entry) noexcept;
  /// Charges those that hold the entry's snapshot, if their memory has changed.
  void verify(const Entry& entry) noexcept;
  /// The same, unless that has been done since `begin_poll`.
  void verify_once(const Entry& entry) noexcept {
    if (entry.snapshot != nullptr && std::exchange(entry.snapshot->verified_in_poll, polls_) != polls_)
      verify(*entry.snapshot);
  }
  /// Reports the mistake, or keeps it for `press_charge`.
  void charge(Entry& entry, const Entry::Charge& charge) noexcept;
  void press_charge(Entry& entry) noexcept;
  /// Stops looking at its memory.
  void detach(Entry& entry) noexcept;

  /// Calls `write`, and has the snapshots follow what that does to `bytes`.
  bool let_device_write(Range bytes, auto write) noexcept {
    credit_ += bytes.size() / 16 + 8;
    if (snapshots_.empty()) return write();
    if (!take_out(bytes)) return write();
    const bool is_written = write();
    put_back(bytes);
    return is_written;
  }
  /// For an atomic that the device is about to carry out.
  void expect_atomic(Range bytes) noexcept;
  /// For a write that they cannot follow.
  void void_snapshots(Range bytes) noexcept;
  /// For a write that a card's provider will make when the program polls.
  void expect_providers_write(CheckedRegion& region, Range bytes) noexcept;

  /// `describe` gives the sentence, and `more` is a second stack.
  void report(Rule rule, const CheckedQueue& queue, const Posting& posting, Range bytes, auto describe,
              Finding::Stack more = {}) noexcept {
    reporter.report(rule, *posting.place, [&] { return finding(describe(), queue, posting, bytes, more); });
  }
  /// The caller's stack, or none if memory has run out.
  Place& place_at_leisure() noexcept;
  /// The same for the data path.
  Place& place_of_post() noexcept;
  /// Runs `work`, which leaves a request unchecked if memory runs out.
  void attempt(auto work) noexcept {
    try {
      work();
    } catch (const std::bad_alloc&) {
      reporter.say_off(Rule::buffer_changed, " for some requests", "there is no memory to track them");
    }
  }

  Reporter reporter;
  CallStacks stacks;
  PageWatch pages;
  Scrambler scrambler;
  const std::uint64_t seed;
  /// The local bytes of reads and atomics.
  RangeIndex<PendingAccess> pending_responses;
  /// Their remote bytes.
  RangeIndex<PendingAccess> pending_targets;
  List<CheckedQueue> queues;
  List<CheckedCq> cqs;
  /// By Completion::slots_in_use.
  std::unordered_map<const void*, CheckedQueue*> receive_queues;
  /// Counts the events after which the program may expect every completion to be visible.
  std::atomic<std::uint32_t> revelations = 0;
  std::uint32_t completions_polled = 0;
  bool serves_a_card = false;
  /// The posts to a card that are under way.
  List<Announcement> announcements;

 private:
  [[gnu::noinline]] void take_news() noexcept;
  [[gnu::cold, gnu::noinline]] void charge_holders(const Snapshot& snapshot) noexcept;
  [[gnu::cold]] static Finding finding(std::string what, const CheckedQueue& queue, const Posting& posting,
                                       Range bytes, Finding::Stack more);
  void verify(Snapshot& snapshot) noexcept;
  [[gnu::cold, gnu::noinline]] void charge_for_unmapping(const Snapshot& snapshot) noexcept;
  bool can_afford(Place& place, std::uint64_t bytes) noexcept;
  bool awaits_provider(CheckedRegion& region, Range bytes) noexcept;
  bool take_out(Range bytes) noexcept;
  void put_back(Range bytes) noexcept;

  RangeIndex<Snapshot> snapshots_;
  std::vector<Snapshot*> being_written_;
  std::uint64_t polls_ = 1;
  std::uint64_t credit_ = 0;  ///< as Place::allowance, but earned by traffic
  Pool<Snapshot> snapshot_pool_;
  Pool<Entry> entry_pool_;
  Place nowhere_;
};

}  // namespace verbsmith::soft::strict
