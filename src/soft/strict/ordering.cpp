// Requests that overlap an earlier read or atomic. What a responder must do in order is left out: reads after
// either, and atomics after atomics. So is repeating one into the same bytes, which benchmarks do.

#include "soft/strict/checked_cq.hpp"
#include "soft/strict/checked_queue.hpp"

namespace verbsmith::soft::strict {
namespace {

using OpcodeKind = rules::Opcode::Kind;

OpcodeKind kind_of(const Posting& posting) noexcept { return rules::opcode_info(posting.opcode).kind; }

Range remote_bytes(const Posting& posting, const RemoteTarget& target) noexcept {
  return {target.address, target.address + posting.length};
}

// Regions that overlap have different keys. Those that are zero-based, or have an iova, only seem to overlap.
bool is_same_memory(const RemoteTarget& one, const RemoteTarget& other) noexcept {
  constexpr std::uint64_t lowest_usual_address = std::uint64_t{1} << 40;
  return one.number == other.number && (one.key == other.key || one.address >= lowest_usual_address);
}

}  // namespace

void CheckedQueue::check_local_order(const Posting& posting, Range bytes, const RemoteTarget& target,
                                     bool is_inline) noexcept {
  const bool is_written = rules::opcode_info(posting.opcode).has_response();
  tracker_.pending_responses.for_each_overlapping(bytes, [&](const PendingAccess& access) {
    const Entry& earlier = *access.entry;
    const bool is_own = earlier.queue == this;
    // A fence holds back neither another QP nor the CPU, which copies inline data at the post.
    if (is_own && !is_inline && earlier.posting.serial < fenced_before_) return;
    if (is_written && (!is_own || earlier.posting.serial == posting.serial ||
                       (earlier.target == target && earlier.bytes.start == bytes.start)))
      return;
    report_overlap(posting, bytes.within(access), "local", earlier);
  });
}

void CheckedQueue::check_remote_order(const Posting& posting, const RemoteTarget& target) noexcept {
  const OpcodeKind kind = kind_of(posting);
  const Range bytes = remote_bytes(posting, target);
  if ((kind != OpcodeKind::write && kind != OpcodeKind::atomic) || bytes.end <= bytes.start) return;
  pending_targets.for_each_overlapping(bytes, [&](const PendingAccess& access) {
    const Entry& earlier = *access.entry;
    if (earlier.posting.serial >= fenced_before_ && kind_of(earlier.posting) != kind &&
        is_same_memory(earlier.target, target))
      report_overlap(posting, bytes.within(access), "remote", earlier);
  });
}

void CheckedQueue::report_overlap(const Posting& posting, Range bytes, const char* side,
                                  const Entry& earlier) noexcept {
  if (!earlier.queue->is_live() || (earlier.cq != nullptr && earlier.cq->may_have_been_polled(earlier)))
    return;
  const auto describe = [&] {
    return support::format(
        "the request overlaps the {} bytes of an earlier {}{} on QP {:#x}, whose completion has not been "
        "polled",
        side, earlier.posting.operation(),
        earlier.posting.has_id ? support::format(" with wr_id {}", earlier.posting.id) : "",
        earlier.queue->number().value_or(0));
  };
  tracker_.report(Rule::missing_fence, *this, posting, bytes, describe,
                  {"earlier request posted", earlier.posting.place});
}

void CheckedQueue::note_local_access(Entry& entry) {
  auto& index = tracker_.pending_responses;
  index.reserve(index.size() + 1);
  if (PendingAccess* alike =
          index.find(entry.bytes, [this](const PendingAccess& other) { return other.entry->queue == this; }))
    index.erase(*alike);
  entry.local.assign(entry.bytes);
  index.insert(entry.local);
}

void CheckedQueue::note_remote_access(Entry& entry) {
  const Range bytes = remote_bytes(entry.posting, entry.target);
  if (bytes.end <= bytes.start) return;
  pending_targets.reserve(pending_targets.size() + 1);
  const auto is_alike = [&](const PendingAccess& other) {
    return other.entry->target == entry.target && kind_of(other.entry->posting) == kind_of(entry.posting);
  };
  if (PendingAccess* alike = pending_targets.find(bytes, is_alike)) pending_targets.erase(*alike);
  entry.remote.assign(bytes);
  pending_targets.insert(entry.remote);
}

}  // namespace verbsmith::soft::strict
