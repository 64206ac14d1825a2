#include "soft/strict/checked_queue.hpp"

#include "soft/engine/work_queue.hpp"
#include "soft/strict/checked_cq.hpp"
#include "soft/strict/checked_region.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::soft::strict {

CheckedQueue::CheckedQueue(Tracker& tracker, Engine& engine, Owner owner, ReceiveQueue* receives,
                           bool scatters)
    : tracker_(tracker),
      engine_(engine),
      owner_(owner),
      memory_(receives != nullptr ? receives->memory_access() : owner.qp->memory_access()),
      slots_(receives != nullptr ? receives->slots_in_use() : nullptr),
      scatters_(scatters) {
  if (slots_ != nullptr) tracker.receive_queues[slots_] = this;
}

CheckedQueue::~CheckedQueue() {
  stop_tracking();
  tracker_.receive_queues.erase(slots_);
}

std::optional<std::uint32_t> CheckedQueue::number() const noexcept {
  if (owner_.srq != nullptr) return std::nullopt;
  return owner_.qp != nullptr ? owner_.qp->number() : owner_.wq->number();
}

bool CheckedQueue::is_live() const noexcept {
  if (owner_.wq != nullptr) return owner_.wq->state() == IBV_WQS_RDY;
  const auto works = [](const Qp& qp) { return qp.state() != IBV_QPS_RESET && qp.state() != IBV_QPS_ERR; };
  if (owner_.qp != nullptr) return works(*owner_.qp);
  const Srq& srq = *owner_.srq;
  if (srq.xrc_domain() != nullptr) return true;
  return std::ranges::any_of(engine_.qps().owners(),
                             [&](const Qp* qp) { return qp != nullptr && qp->srq() == &srq && works(*qp); });
}

Posting CheckedQueue::posting_of(std::uint64_t id, unsigned opcode, std::uint64_t length,
                                 std::uint64_t serial, std::span<const ibv_sge> entries) {
  Posting posting{nullptr,
                  id,
                  serial,
                  static_cast<std::uint32_t>(length),
                  static_cast<std::uint8_t>(opcode),
                  !tracker_.serves_a_card};
  if (!tracker_.announcements.empty()) [[unlikely]] {
    consult_announcements(posting, entries);
  }
  if (posting.place == nullptr) posting.place = &tracker_.stacks.here();
  return posting;
}

void CheckedQueue::consult_announcements(Posting& posting, std::span<const ibv_sge> entries) const noexcept {
  const auto has_request = [&](Announcement& post) {
    const auto id = post.claim(owner_.qp, posting.is_receive(), entries[0].addr);
    posting.id = id.value_or(posting.id);
    return posting.has_id = id.has_value();
  };
  const Announcement* found = entries.empty() ? nullptr : tracker_.announcements.find_if(has_request);
  if (found == nullptr && owner_.qp != nullptr)
    found = tracker_.announcements.find_if(
        [&](const Announcement& post) { return post.is_for(owner_.qp, posting.is_receive()); });
  if (found != nullptr) posting.place = &found->place();
}

Entry* CheckedQueue::track(const Posting& posting, const ibv_sge& piece, bool is_written,
                           bool may_stay_empty) {
  const Range named{piece.addr, piece.addr + piece.length};
  if (piece.length == 0) [[unlikely]] {
    tracker_.report(Rule::empty_sge, *this, posting, named, [] { return "an SGE has a length of 0"; });
    return nullptr;
  }
  // What else may be wrong with a key fails the request on every device.
  const Region* region = memory_.keys().find(piece.lkey);
  if (region == nullptr || region->check() == nullptr || region->protection() != memory_.protection())
    return nullptr;
  auto& checked = static_cast<CheckedRegion&>(*region->check());
  Range bytes = Range::of(reinterpret_cast<const void*>(region->memory_at(piece.addr)), piece.length);
  if (!region->covers(piece.addr, piece.length)) [[unlikely]] {
    const bool starts_within = region->covers(piece.addr, 1);
    if (!starts_within && (!may_stay_empty || piece.addr <= region->start())) return nullptr;
    const auto describe = [&] {
      return support::format("an SGE ends {} bytes beyond its region, of {} bytes at {:#x}",
                             bytes.end - checked.end, region->length(), region->start());
    };
    tracker_.report(Rule::sge_beyond_region, *this, posting, named, describe,
                    {"registered", &checked.place()});
    if (!starts_within) return nullptr;
    bytes = bytes.within(checked);
  }
  if (const auto loss = checked.staleness(bytes)) [[unlikely]] {
    tracker_.report(Rule::stale_registration, *this, posting, bytes, [&] { return checked.describe(*loss); },
                    {"registered", &checked.place()});
    return nullptr;
  }
  const bool is_relocated = bytes.start != piece.addr;
  if (is_relocated && is_written && scatters_ && posting.length <= most_scattered_bytes)
    report_scatter(posting, named);
  if (!is_tracking_) return nullptr;
  Entry& entry = tracker_.add(*this, posting);
  entry.bytes = bytes;
  entry.is_relocated = is_relocated;
  tracker_.watch(entry, checked, is_written);
  return &entry;
}

void CheckedQueue::report_scatter(const Posting& posting, Range bytes) noexcept {
  tracker_.report(Rule::scatter_to_iova, *this, posting, bytes,
                  [] { return "a small message goes to a region whose iova is not its address"; });
}

[[gnu::flatten]] void CheckedQueue::on_receive(const ibv_recv_wr& request, std::uint16_t ticket) noexcept {
  tracker_.catch_up();
  tracker_.attempt([&] {
    const std::span<const ibv_sge> pieces(request.sg_list, request.num_sge);
    const std::uint64_t length = std::min<std::uint64_t>(total_length(pieces), UINT32_MAX);
    const Posting posting =
        posting_of(request.wr_id, Posting::receive, length, posted_++ << 16 | ticket, pieces);
    bool has_entry = false;
    for (const ibv_sge& piece : pieces) {
      const Entry* entry = track(posting, piece, true, &piece != pieces.data());
      if (entry == nullptr) continue;
      has_entry = true;
      if (!tracker_.pending_responses.empty()) check_local_order(posting, entry->bytes, {}, false);
    }
    // Or its completion would search the whole queue.
    if (!has_entry && is_tracking_) tracker_.add(*this, posting);
  });
}

[[gnu::flatten]] void CheckedQueue::on_send(const SendRequest& request, std::span<const ibv_sge> entries,
                                            const void* address) noexcept {
  const std::uint64_t serial = posted_++;
  if (request.has(IBV_SEND_SIGNALED)) signaled_before_ = posted_;
  if (request.has(IBV_SEND_FENCE)) fenced_before_ = serial;
  if (request.is_local()) return;
  const bool may_overlap = !tracker_.pending_responses.empty() || !tracker_.pending_targets.empty();
  if (request.has(IBV_SEND_INLINE) && address == nullptr && !may_overlap) return;
  tracker_.catch_up();
  tracker_.attempt([&] { track_send(request, entries, address, serial); });
}

void CheckedQueue::track_send(const SendRequest& request, std::span<const ibv_sge> entries,
                              const void* address, std::uint64_t serial) {
  Qp& qp = *owner_.qp;
  const Posting posting = posting_of(request.id, request.opcode, request.length, serial, entries);
  const bool is_written = request.info().list == rules::Opcode::List::scatter;
  const RemoteTarget target = target_of(request);
  if (!tracker_.pending_targets.empty()) check_remote_order(posting, target);
  Entry* last = nullptr;
  for (const ibv_sge& piece : entries) {
    if (request.has(IBV_SEND_INLINE)) {
      check_inline_order(posting, {piece.addr, piece.addr + piece.length});
      continue;
    }
    Entry* entry = track(posting, piece, is_written);
    if (entry == nullptr) continue;
    last = entry;
    if (!tracker_.pending_responses.empty()) check_local_order(posting, entry->bytes, target, false);
    if (!is_written) continue;
    entry->target = target;
    note_local_access(*entry);
  }
  if (address != nullptr && is_tracking_)
    (last != nullptr ? *last : tracker_.add(*this, posting)).address_handle = address;
  if (!is_written) return;
  if (last != nullptr) note_remote_access(*last);
  if (has_checked_depth_ || first_read_.place != nullptr || qp.type() == IBV_QPT_DRIVER) return;
  first_read_ = posting;
  if (qp.attributes().max_rd_atomic == 0)
    tracker_.report(Rule::read_depth, *this, posting, {},
                    [] { return "a read or an atomic is posted to a QP whose max_rd_atomic is 0"; });
}

void CheckedQueue::on_response(std::uint32_t responder_resources) noexcept {
  if (first_read_.place == nullptr || std::exchange(has_checked_depth_, true)) return;
  const unsigned allowed = owner_.qp->attributes().max_rd_atomic;
  if (responder_resources == 0 || allowed <= responder_resources) return;
  tracker_.report(Rule::read_depth, *this, first_read_, {}, [&] {
    return support::format(
        "max_rd_atomic allows {} reads and atomics in flight, and the max_dest_rd_atomic of the peer, QP "
        "{:#x}, is {}",
        allowed, owner_.qp->attributes().dest_qp_num, responder_resources);
  });
}

void CheckedQueue::for_each_entry(const std::function<void(Entry&)>& visit) noexcept {
  const auto visit_own = [&](Entry& entry) {
    if (entry.queue == this) visit(entry);
    return false;
  };
  if (complete_entries != 0) tracker_.cqs.for_each([&](CheckedCq& cq) { cq.entries().find_if(visit_own); });
  entries_.find_if(visit_own);
}

// From now on the program may do as it likes, so this is the last look. A QP may also fail while the process
// exits, when the frames of `main` have been used again.
void CheckedQueue::on_failing() noexcept {
  tracker_.catch_up();
  tracker_.begin_poll();
  for_each_entry([this](Entry& entry) {
    const bool is_used = !entry.posting.is_receive() || entry.cq != nullptr;
    if (is_used && entry.snapshot != nullptr && !entry.snapshot->region->is_on_stack())
      tracker_.verify_once(entry);
  });
}

void CheckedQueue::on_cleared() noexcept {
  tracker_.catch_up();
  tracker_.begin_poll();
  for_each_entry([this](Entry& entry) {
    if (!entry.posting.is_receive()) tracker_.verify_once(entry);
    tracker_.drop(entry);
  });
  completed_ = posted_;
  has_checked_depth_ = false;
  first_read_ = {};
}

void CheckedQueue::stop_tracking() noexcept {
  is_tracking_ = false;
  for_each_entry([this](Entry& entry) { tracker_.drop(entry); });
}

}  // namespace verbsmith::soft::strict
