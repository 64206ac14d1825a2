#include "soft/strict/checked_cq.hpp"

#include "soft/os/clock.hpp"
#include "soft/strict/checked_queue.hpp"
#include "soft/strict/checked_region.hpp"

namespace verbsmith::soft::strict {
namespace {

/// Null for a completion that frees no slot of a queue.
CheckedQueue* queue_of(const Completion& completion, const Tracker& tracker, Qp* qp) noexcept {
  if (qp != nullptr) {
    if (Range::of(&qp->sends(), sizeof(SendQueue)).overlaps(Range::of(completion.slots_in_use, 1)))
      return static_cast<CheckedQueue*>(qp->send_check());
    ReceiveQueue& receives = qp->srq() != nullptr ? qp->srq()->queue() : qp->receives();
    if (completion.slots_in_use == receives.slots_in_use())
      return static_cast<CheckedQueue*>(receives.check());
  }
  const auto found = tracker.receive_queues.find(completion.slots_in_use);
  return found == tracker.receive_queues.end() ? nullptr : found->second;
}

}  // namespace

CheckedCq::~CheckedCq() {
  while (Entry* entry = entries_.front()) tracker_.drop(*entry);
}

[[gnu::flatten]] void CheckedCq::on_pushed(Completion& completion) noexcept {
  tracker_.catch_up();
  const bool is_a_cards = cq_.sink() != nullptr;
  if (is_a_cards) {
    for (Entry* entry = nullptr; (entry = entries_.front()) != nullptr && may_have_been_polled(*entry);)
      tracker_.drop(*entry);
  }
  ++pushed_;
  take_entries(completion);
  completion.ticket = static_cast<std::uint16_t>(pushed_);
  if (completion.plain.status != IBV_WC_SUCCESS && !is_a_cards &&
      tracker_.reporter.is_on(Rule::garbage_fields)) [[unlikely]] {
    fill_with_garbage(completion.plain, tracker_.seed);
  }
  consider_holding();
}

void CheckedCq::take_entries(const Completion& completion) noexcept {
  const ibv_wc& plain = completion.plain;
  Qp* qp = cq_.device().engine().qps().find(plain.qp_num);
  CheckedQueue* queue = queue_of(completion, tracker_, qp);
  if (queue == nullptr) return;
  const bool is_last_look =
      plain.status != IBV_WC_SUCCESS ||
      (cq_.sink() != nullptr && (providers_polls_ != 0 || !cq_.sink()->knows_of_polls()));
  if (is_last_look) tracker_.begin_poll();
  const bool is_small_message = plain.opcode == IBV_WC_RECV && plain.status == IBV_WC_SUCCESS &&
                                plain.byte_len != 0 && plain.byte_len <= 2 * most_scattered_bytes &&
                                qp != nullptr;
  std::uint32_t offset = 0;
  queue->hand_over(completion, [&](Entry& entry) {
    if (is_small_message && (entry.is_relocated || cq_.sink() != nullptr) && offset < plain.byte_len)
        [[unlikely]] {
      note_small_message(entry, *qp, plain.byte_len);
    }
    offset += entry.bytes.size();
    if (is_last_look) [[unlikely]] {
      return plain.status == IBV_WC_WR_FLUSH_ERR ? tracker_.drop(entry) : tracker_.finish(entry);
    }
    entry.hook.unlink();
    entries_.push_back(entry.hook);
    entry.cq = this;
    entry.completion_number = static_cast<std::uint32_t>(pushed_);
    ++queue->complete_entries;
  });
}

void CheckedCq::note_small_message(Entry& entry, Qp& qp, std::uint32_t size) noexcept {
  const bool would_scatter =
      static_cast<CheckedQueue*>(qp.receives().check())->scatters() && size <= most_scattered_bytes;
  const bool is_staged = size <= qp.most_bytes_in_completion();
  if (entry.is_relocated && (would_scatter || is_staged))
    entry.queue->report_scatter(entry.posting, entry.bytes);
  if (!is_staged || entry.snapshot == nullptr) return;
  tracker_.verify(entry);
  tracker_.expect_providers_write(*entry.snapshot->region,
                                  entry.bytes.within({entry.bytes.start, entry.bytes.start + size}));
}

void CheckedCq::on_lost(const Completion& completion) noexcept {
  hold_.polls = 0;
  // A QP that is reset has taken its own requests with it.
  const auto found = tracker_.receive_queues.find(completion.slots_in_use);
  const bool is_overwritten = cq_.size() + 1 >= cq_.granted_size();
  if (!is_overwritten && (found == tracker_.receive_queues.end() || found->second->complete_entries == 0))
    return;
  bool has_found = false;
  entries_.find_if([&](Entry& entry) {
    if (static_cast<std::uint16_t>(entry.completion_number) != completion.ticket) return has_found;
    tracker_.drop(entry);
    has_found = true;
    return false;
  });
}

// Only by a few polls, and not beyond a millisecond: a program that has slept may count on a completion. So
// may one that has polled another since, as the sender of a message that it receives itself.
void CheckedCq::consider_holding() noexcept {
  constexpr std::uint64_t early_completions = 1024;
  constexpr std::uint32_t most_polls = 8;
  if (hold_.polls != 0 || cq_.is_armed() || !tracker_.reporter.is_on(Rule::late_completions)) return;
  if (dice_.below(pushed_ <= early_completions ? 2 : 256) != 0) return;
  // A card's provider takes all that is there.
  if (cq_.sink() != nullptr && has_completions()) return;
  hold_ = {2 + dice_.below(most_polls), cq_.size(), tracker_.revelations,
           polled_elsewhere(),          false,      read_clock() + millisecond};
}

bool CheckedCq::holds_back() noexcept {
  if (hold_.polls == 0) [[likely]] {
    return false;
  }
  if (hold_.completions_ahead != 0) {
    --hold_.completions_ahead;
    return false;
  }
  if (hold_.revelations != tracker_.revelations || hold_.polled_elsewhere != polled_elsewhere() ||
      read_clock() >= hold_.deadline || --hold_.polls == 0) {
    hold_.polls = 0;
    return false;
  }
  hold_.has_denied = true;
  return true;
}

bool CheckedCq::stop_holding_back() noexcept {
  return std::exchange(hold_.polls, 0) != 0 && hold_.has_denied;
}

const Completion* CheckedCq::pop() noexcept {
  if (cq_.empty() || holds_back()) return nullptr;
  count_poll();
  const Completion& completion = cq_.pop();
  for (Entry* entry = nullptr; (entry = entries_.front()) != nullptr &&
                               static_cast<std::uint16_t>(entry->completion_number) == completion.ticket;)
    tracker_.finish(*entry);
  return &completion;
}

[[gnu::flatten]] int CheckedCq::poll(std::span<ibv_wc> completions) noexcept {
  tracker_.catch_up();
  tracker_.begin_poll();
  int count = 0;
  for (ibv_wc& plain : completions) {
    const Completion* completion = pop();
    if (completion == nullptr) break;
    plain = completion->plain;
    ++count;
  }
  return count;
}

[[gnu::flatten]] const Completion* CheckedCq::poll_one() noexcept {
  tracker_.catch_up();
  tracker_.begin_poll();
  return pop();
}

bool CheckedCq::may_have_been_polled(const Entry& entry) const noexcept {
  const CompletionSink* sink = cq_.sink();
  return sink != nullptr &&
         (!sink->knows_of_polls() ||
          static_cast<std::uint32_t>(pushed_) - entry.completion_number >= sink->unpolled());
}

bool CheckedCq::begin_providers_poll(std::uint32_t wanted) noexcept {
  tracker_.catch_up();
  if (holds_back()) return false;
  tracker_.begin_poll();
  const std::uint32_t staying = cq_.size() - std::min(wanted, cq_.size());
  for (Entry* entry = nullptr; (entry = entries_.front()) != nullptr &&
                               static_cast<std::uint32_t>(pushed_) - entry->completion_number >= staying;)
    may_have_been_polled(*entry) ? tracker_.drop(*entry) : tracker_.finish(*entry);
  count_poll();
  ++providers_polls_;
  return true;
}

void CheckedCq::end_providers_poll(std::span<ibv_wc> completions) noexcept {
  --providers_polls_;
  for (ibv_wc& completion : completions) spoil(completion);
}

void CheckedCq::spoil(ibv_wc& completion) const noexcept {
  if (completion.status != IBV_WC_SUCCESS && tracker_.reporter.is_on(Rule::garbage_fields))
    fill_with_garbage(completion, tracker_.seed);
}

}  // namespace verbsmith::soft::strict
