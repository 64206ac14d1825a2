#include "verbsmith/poll_state.hpp"

#include <type_traits>

#include "driver/waiver.hpp"
#include "verbsmith/extended_completion_queue.hpp"

namespace verbsmith::detail {
namespace {

static_assert(std::is_standard_layout_v<SavedEntry>, "a reader finds the entry by the address of its face");

const SavedEntry& behind(ibv_cq_ex* face) { return *reinterpret_cast<SavedEntry*>(face); }

/// A field that the CQ has no reader for has none in the copy either.
template <auto reader, auto field>
void save_field(SavedEntry& saved, ibv_cq_ex* cq) noexcept {
  saved.face.*reader = nullptr;
  if (cq->*reader == nullptr) return;
  saved.*field = (cq->*reader)(cq);
  saved.face.*reader = [](ibv_cq_ex* face) { return behind(face).*field; };
}

/// This thread's, latest first.
constinit thread_local LoopPoll* paused_polls = nullptr;

/// What a loop is left with when its CQ is destroyed under it.
constexpr PollState destroyed_cq;

void pause_loop() noexcept {
  LoopPoll& poll = *std::exchange(locking_poll, nullptr);
  ibv_cq_ex* const cq = poll.entry;
  poll.entry = poll.saved.save(*poll.state);
  poll.next_paused = std::exchange(paused_polls, &poll);
  ibv_end_poll(cq);
}

void pause_steps(PollState& state) noexcept {
  state.entry = state.saved.save(state);
  state.is_latest_in_ring = false;
  ibv_end_poll(state.cq);
}

}  // namespace

constinit thread_local LoopPoll* locking_poll = nullptr;
constinit unsigned concurrent_callers = 1;
constinit PollState* locking_steps = nullptr;

const SavedEntry* SavedEntry::of(const ibv_cq_ex* cq, ibv_cq_ex* entry) noexcept {
  return entry->cq_context == cq && entry->context == nullptr ? &behind(entry) : nullptr;
}

ibv_cq_ex* SavedEntry::save(const PollState& state) noexcept {
  ibv_cq_ex* const cq = state.cq;
  if (state.read_vendor_fields != nullptr) vendor = state.read_vendor_fields(cq);
  face.context = nullptr;
  face.cq_context = cq;
  face.wr_id = cq->wr_id;
  face.status = cq->status;
  const driver::Waiver looks_for_null_readers("unrequested-field");
  save_field<&ibv_cq_ex::read_opcode, &SavedEntry::opcode>(*this, cq);
  save_field<&ibv_cq_ex::read_wc_flags, &SavedEntry::flags>(*this, cq);
  save_field<&ibv_cq_ex::read_vendor_err, &SavedEntry::vendor_error>(*this, cq);
  save_field<&ibv_cq_ex::read_byte_len, &SavedEntry::byte_len>(*this, cq);
  save_field<&ibv_cq_ex::read_imm_data, &SavedEntry::immediate>(*this, cq);
  save_field<&ibv_cq_ex::read_qp_num, &SavedEntry::qp_num>(*this, cq);
  save_field<&ibv_cq_ex::read_src_qp, &SavedEntry::src_qp>(*this, cq);
  save_field<&ibv_cq_ex::read_slid, &SavedEntry::slid>(*this, cq);
  save_field<&ibv_cq_ex::read_flow_tag, &SavedEntry::flow_tag>(*this, cq);
  save_field<&ibv_cq_ex::read_cvlan, &SavedEntry::cvlan>(*this, cq);
  save_field<&ibv_cq_ex::read_sl, &SavedEntry::sl>(*this, cq);
  save_field<&ibv_cq_ex::read_dlid_path_bits, &SavedEntry::dlid_path_bits>(*this, cq);
  save_field<&ibv_cq_ex::read_completion_ts, &SavedEntry::timestamp>(*this, cq);
  save_field<&ibv_cq_ex::read_completion_wallclock_ns, &SavedEntry::wallclock>(*this, cq);
  face.read_tm_info = nullptr;
  if (cq->read_tm_info != nullptr) {
    cq->read_tm_info(cq, &tag);
    face.read_tm_info = [](ibv_cq_ex* self, ibv_wc_tm_info* info) { *info = behind(self).tag; };
  }
  return &face;
}

void pause_poll() noexcept {
  if (locking_poll != nullptr) pause_loop();
  if (locking_steps != nullptr) pause_steps(*std::exchange(locking_steps, nullptr));
}

void pause_others(const PollState& state) {
  if (locking_poll != nullptr && locking_poll->entry == state.cq)
    throw Error(EDEADLK, "cannot poll a CQ: this thread is polling the CQ already: end that poll first");
  pause_poll();
}

void pause_poll_for_post() noexcept {
  if ((locking_poll != nullptr && locking_poll->state->posts_take_lock) ||
      (locking_steps != nullptr && locking_steps->posts_take_lock)) {
    pause_poll();
  }
}

void abandon(LoopPoll& poll) noexcept {
  ibv_cq_ex* const entry = std::exchange(poll.entry, nullptr);
  if (entry != &poll.saved.face) {
    locking_poll = nullptr;
    return ibv_end_poll(entry);
  }
  LoopPoll** link = &paused_polls;
  while (*link != nullptr && *link != &poll) link = &(*link)->next_paused;
  if (*link != nullptr) *link = poll.next_paused;
}

bool restart(LoopPoll& poll) {
  if (poll.entry != nullptr) abandon(poll);
  if (poll.state == &destroyed_cq) return false;
  pause_others(*poll.state);
  return open(poll);
}

void pause_step(PollState& state) noexcept {
  if (concurrent_callers != 0 || !state.steps_keep_lock) return pause_steps(state);
  state.is_latest_in_ring = true;
  locking_steps = &state;
}

void end_polls(PollState& state) noexcept {
  release_cq_lock();
  state.in_batch = false;
  if (std::exchange(state.entry, nullptr) == state.cq) ibv_end_poll(state.cq);
  for (LoopPoll* poll = paused_polls; poll != nullptr; poll = poll->next_paused) {
    if (poll->state == &state) poll->state = &destroyed_cq;
  }
}

}  // namespace verbsmith::detail
