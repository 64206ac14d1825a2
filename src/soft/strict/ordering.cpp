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
  return one.process == other.process && (one.key == other.key || one.address >= lowest_usual_address);
}

}  // namespace

RemoteTarget CheckedQueue::target_of(const SendRequest& request) const noexcept {
  Qp& qp = *owner_.qp;
  std::uint32_t number = qp.attributes().dest_qp_num;
  if (qp.type() == IBV_QPT_XRC_SEND) number = request.remote_number;
  if (qp.type() == IBV_QPT_DRIVER) number = qp.sends().extra<DynamicExtra>(request).peer.number;
  return {request.remote_address, request.remote_key, slot_of(number)};
}

void CheckedQueue::check_local_order(const Posting& posting, Range bytes, const RemoteTarget& target,
                                     bool is_inline) noexcept {
  const bool has_response = !posting.is_receive() && rules::opcode_info(posting.opcode).has_response();
  tracker_.pending_responses.for_each_overlapping(bytes, [&](const PendingAccess& access) {
    const Entry& earlier = *access.entry;
    // A fence holds back neither another queue nor the CPU, which copies inline data at the post.
    if (earlier.queue == this && !is_inline &&
        (earlier.posting.serial < fenced_before_ || earlier.posting.serial == posting.serial))
      return;
    if (has_response && earlier.target == target && earlier.bytes.start == bytes.start) return;
    report_overlap(posting, bytes.within(access), "local", earlier);
  });
}

void CheckedQueue::check_remote_order(const Posting& posting, const RemoteTarget& target) noexcept {
  const OpcodeKind kind = kind_of(posting);
  const Range bytes = remote_bytes(posting, target);
  if ((kind != OpcodeKind::write && kind != OpcodeKind::atomic) || bytes.end <= bytes.start) return;
  tracker_.pending_targets.for_each_overlapping(bytes, [&](const PendingAccess& access) {
    const Entry& earlier = *access.entry;
    // Atomics are what independent QPs share a word by, while others read it.
    const bool is_unordered =
        earlier.queue == this ? earlier.posting.serial >= fenced_before_ && kind_of(earlier.posting) != kind
                              : kind == OpcodeKind::write;
    if (is_unordered && is_same_memory(earlier.target, target))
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
  auto& index = tracker_.pending_targets;
  index.reserve(index.size() + 1);
  const auto is_alike = [&](const PendingAccess& other) {
    return other.entry->queue == this && other.entry->target == entry.target &&
           kind_of(other.entry->posting) == kind_of(entry.posting);
  };
  if (PendingAccess* alike = index.find(bytes, is_alike)) index.erase(*alike);
  entry.remote.assign(bytes);
  index.insert(entry.remote);
}

}  // namespace verbsmith::soft::strict
