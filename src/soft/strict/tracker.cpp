#include "soft/strict/tracker.hpp"

#include "soft/strict/checked_cq.hpp"
#include "soft/strict/checked_queue.hpp"
#include "soft/strict/checked_region.hpp"
#include "soft/strict/digest.hpp"

namespace verbsmith::soft::strict {
namespace {

/// Reading this much costs no more than a post does.
constexpr std::uint64_t always_affordable = 128;

Range words_of(const Snapshot& snapshot, Range bytes) noexcept {
  return bytes.widened(digest_word).within(snapshot);
}

void close_gap(Snapshot& snapshot) noexcept {
  if (snapshot.gap.size() == 0) [[likely]] {
    return;
  }
  const Range gap = std::exchange(snapshot.gap, {});
  if (snapshot.region->can_read(gap))
    snapshot.digest += digest_of(gap);
  else
    snapshot.is_void = true;
}

const char* sentence_for(Loss::Kind kind) noexcept {
  static constexpr std::array sentences{
      "the program unmapped a request's memory before it had polled the completion",
      "the program moved a request's memory with mremap before it had polled the completion",
      "the program discarded a request's memory with madvise before it had polled the completion",
      "the program freed a request's memory before it had polled the completion"};
  return sentences[static_cast<std::size_t>(kind)];
}

}  // namespace

const char* Posting::operation() const noexcept {
  return is_receive() ? "RECV" : rules::opcode_info(opcode).name;
}

Entry& Tracker::add(CheckedQueue& queue, const Posting& posting) {
  Entry& entry = entry_pool_.take();
  entry.queue = &queue;
  entry.cq = nullptr;
  entry.posting = posting;
  entry.bytes = {};
  entry.is_relocated = false;
  entry.address_handle = nullptr;
  entry.charge.what = nullptr;
  queue.entries().push_back(entry.hook);
  return entry;
}

bool Tracker::can_afford(Place& place, std::uint64_t bytes) noexcept {
  if (bytes <= always_affordable) return true;
  if (place.allowance != 0) {
    place.allowance -= std::min(place.allowance, bytes);
    return true;
  }
  if (credit_ < bytes) return false;
  credit_ -= bytes;
  return true;
}

void Tracker::watch(Entry& entry, CheckedRegion& region, bool is_written) {
  region.entries().push_back(entry.region_hook);
  if (!reporter.is_on(Rule::buffer_changed)) return;
  Range bytes = entry.bytes;
  // A receive may be far longer than its message, and reading it all would then cost far more than the
  // traffic.
  if (is_written && !can_afford(*entry.posting.place, bytes.size()))
    bytes.end = bytes.start + always_affordable;
  Snapshot* snapshot = snapshots_.find(bytes, [&](const Snapshot& other) { return other.region == &region; });
  if (snapshot != nullptr) {
    // Otherwise a change that has come since the last look is found later, and charged to the earlier
    // holders.
    entry.has_seen_snapshot =
        snapshot->is_void || (!is_written && can_afford(*entry.posting.place, bytes.size()));
    if (entry.has_seen_snapshot) verify(*snapshot);
    ++snapshot->holders;
  } else {
    if (!region.can_read(bytes)) return;
    snapshots_.reserve(snapshots_.size() + 1);
    if (being_written_.capacity() <= snapshots_.size()) being_written_.reserve(2 * snapshots_.size() + 16);
    snapshot = &snapshot_pool_.take();
    snapshot->assign(bytes);
    snapshot->digest = digest_of(bytes);
    snapshot->gap = {};
    snapshot->verified_in_poll = 0;
    snapshot->region = &region;
    snapshot->holders = 1;
    snapshot->is_void = false;
    snapshot->is_excused = awaits_provider(region, bytes);
    snapshots_.insert(*snapshot);
    entry.has_seen_snapshot = true;
  }
  entry.snapshot = snapshot;
}

void Tracker::verify(Snapshot& snapshot) noexcept {
  if (!snapshot.region->can_read(snapshot)) [[unlikely]] {
    if (snapshot.region->is_on_demand) charge_for_unmapping(snapshot);
    snapshot.is_void = true;
    return;
  }
  close_gap(snapshot);
  const std::uint64_t digest = digest_of(snapshot);
  const bool was_void = std::exchange(snapshot.is_void, false);
  if (std::exchange(snapshot.digest, digest) != digest && !was_void) [[unlikely]] {
    charge_holders(snapshot);
  }
}

void Tracker::verify(const Entry& entry) noexcept {
  if (entry.snapshot != nullptr) verify(*entry.snapshot);
}

// Each holder verifies the snapshot as it leaves, so the oldest has held it since the last look.
void Tracker::charge_holders(const Snapshot& snapshot) noexcept {
  if (snapshot.is_excused) return;
  bool is_oldest = true;
  snapshot.region->entries().for_each([&](Entry& entry) {
    if (entry.snapshot != &snapshot || !(std::exchange(is_oldest, false) || entry.has_seen_snapshot)) return;
    charge(entry, {"the program changed a request's memory before it had polled the completion",
                   Rule::buffer_changed});
  });
}

// The kernel does not tell of an on-demand region's pages. But these could be read at the post.
void Tracker::charge_for_unmapping(const Snapshot& snapshot) noexcept {
  snapshot.region->entries().for_each([&](Entry& entry) {
    if (entry.snapshot == &snapshot) charge(entry, {sentence_for(Loss::Kind::unmapped), Rule::buffer_freed});
  });
}

// Programs tear down in any order, with receives posted and perhaps unsignaled sends, of which nothing ever
// comes. That does no harm if the queue is destroyed next, or has failed.
void Tracker::charge(Entry& entry, const Entry::Charge& charge) noexcept {
  if (entry.charge.what != nullptr || !reporter.is_on(charge.rule)) return;
  // An SRQ keeps its receives for the QPs that are yet to come.
  const bool may_be_used = (entry.cq == nullptr && entry.queue->is_shared()) || entry.queue->is_live();
  if (!may_be_used || (entry.cq != nullptr && entry.cq->may_have_been_polled(entry))) return;
  entry.charge = charge;
  const bool can_corrupt = charge.rule == Rule::buffer_changed || charge.rule == Rule::buffer_freed;
  if (!entry.posting.is_receive() && (can_corrupt || entry.queue->is_awaited(entry))) press_charge(entry);
}

void Tracker::press_charge(Entry& entry) noexcept {
  if (const char* what = std::exchange(entry.charge.what, nullptr)) [[unlikely]] {
    report(
        entry.charge.rule, *entry.queue, entry.posting, entry.bytes, [what] { return what; },
        entry.charge.cause);
  }
}

void Tracker::detach(Entry& entry) noexcept {
  entry.region_hook.unlink();
  if (entry.local.is_indexed()) pending_responses.erase(entry.local);
  Snapshot* snapshot = std::exchange(entry.snapshot, nullptr);
  if (snapshot == nullptr || --snapshot->holders != 0) return;
  snapshots_.erase(*snapshot);
  snapshot_pool_.give_back(*snapshot);
}

void Tracker::finish(Entry& entry) noexcept {
  verify_once(entry);
  press_charge(entry);
  detach(entry);
  if (entry.remote.is_indexed()) pending_targets.erase(entry.remote);
  if (entry.cq != nullptr) --entry.queue->complete_entries;
  entry.hook.unlink();
  entry_pool_.give_back(entry);
}

void Tracker::drop(Entry& entry) noexcept {
  if (Snapshot* snapshot = entry.snapshot; snapshot != nullptr && snapshot->holders > 1) {
    // The program may have had the right to change it, by the time that the others came.
    snapshot->is_void = true;
  }
  detach(entry);
  entry.charge.what = nullptr;
  finish(entry);
}

bool Tracker::take_out(Range bytes) noexcept {
  being_written_.clear();
  snapshots_.for_each_overlapping(bytes, [&](Snapshot& snapshot) {
    close_gap(snapshot);
    snapshot.digest -= digest_of(words_of(snapshot, bytes));
    being_written_.push_back(&snapshot);  // it has room for all
  });
  return !being_written_.empty();
}

void Tracker::put_back(Range bytes) noexcept {
  for (Snapshot* snapshot : being_written_) snapshot->digest += digest_of(words_of(*snapshot, bytes));
}

void Tracker::expect_atomic(Range bytes) noexcept {
  snapshots_.for_each_overlapping(bytes, [&](Snapshot& snapshot) {
    close_gap(snapshot);
    snapshot.gap = words_of(snapshot, bytes);
    snapshot.digest -= digest_of(snapshot.gap);
  });
}

void Tracker::void_snapshots(Range bytes) noexcept {
  snapshots_.for_each_overlapping(bytes, [&](Snapshot& snapshot) {
    constexpr std::uint64_t worth_a_look = 4096;
    if (!snapshot.is_void && snapshot.size() <= worth_a_look) verify(snapshot);
    snapshot.is_void = true;
  });
}

void Tracker::expect_providers_write(CheckedRegion& region, Range bytes) noexcept {
  snapshots_.for_each_overlapping(bytes, [](Snapshot& snapshot) { snapshot.is_excused = true; });
  region.provider_writes = region.provider_writes.joined(bytes);
}

// The provider gives a completion back only after it has copied the message.
bool Tracker::awaits_provider(CheckedRegion& region, Range bytes) noexcept {
  if (!region.provider_writes.overlaps(bytes)) return false;
  if (cqs.find_if([](const CheckedCq& cq) { return cq.has_completions(); }) != nullptr) return true;
  region.provider_writes = {};
  return false;
}

void Tracker::take_news() noexcept {
  const PageWatch::News news = pages.take_news();
  for (const Loss& loss : news.losses) {
    pages.for_each_overlapping(loss.range, [&](WatchedPages& watched) {
      static_cast<CheckedRegion&>(watched).entries().find_if([&](Entry& entry) {
        if (!entry.bytes.overlaps(loss.range)) return false;
        Entry::Charge lost{sentence_for(loss.kind), Rule::buffer_freed};
        if (loss.caller != 0) attempt([&] { lost.cause = {"freed", &stacks.of_caller(loss.caller)}; });
        charge(entry, lost);
        detach(entry);
        return false;
      });
    });
  }
  if (news.untold.size() == 0) return;
  pages.for_each_overlapping(news.untold, [&](WatchedPages& watched) {
    const auto may_be_lost = [&](const Entry& entry) { return entry.bytes.overlaps(news.untold); };
    if (static_cast<CheckedRegion&>(watched).entries().find_if(may_be_lost) != nullptr)
      reporter.say_off(Rule::buffer_freed, " for some requests",
                       "more was freed between two calls of the device than could be noted");
  });
}

Finding Tracker::finding(std::string what, const CheckedQueue& queue, const Posting& posting, Range bytes,
                         Finding::Stack more) {
  Finding found{
      std::move(what),
      queue.number(),
      Finding::Request{posting.operation(), posting.has_id ? std::optional(posting.id) : std::nullopt,
                       bytes.start, bytes.size(), posting.length},
      {{"posted", posting.place}}};
  if (more.place != nullptr) found.stacks.push_back(more);
  return found;
}

Place& Tracker::place_of_post() noexcept {
  Place* place = &nowhere_;
  attempt([&] { place = &stacks.here(); });
  return *place;
}

Place& Tracker::place_at_leisure() noexcept {
  Place* place = &nowhere_;
  attempt([&] { place = &stacks.here_at_leisure(); });
  return *place;
}

}  // namespace verbsmith::soft::strict
