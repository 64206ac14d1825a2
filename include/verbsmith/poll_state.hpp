// How the library keeps extended polls from deadlocking. Nothing here is for programs to use.
//
// A NIC's provider holds a CQ's spinlock from ibv_start_poll to ibv_end_poll, and takes the same lock to
// destroy or reset a queue, to poll, to resize, and to post to a full queue. So before any such call the
// library *pauses* the thread's poll: it saves the current entry and ends the device's batch. The next step
// begins another.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <utility>

namespace verbsmith::detail {

/// What only a provider's own functions can read of an entry.
struct VendorFields {
  ibv_gid source;
  bool has_source, is_unsolicited;
};

struct PollState;

/// A copy of an entry, which stays readable once the device has its place in the ring back.
struct SavedEntry {
  /// Copies the entry at which the CQ stands, and returns `face`.
  ibv_cq_ex* save(const PollState& state) noexcept;
  /// The copy whose face `entry` is, if it is that of an entry of `cq`.
  static const SavedEntry* of(const ibv_cq_ex* cq, ibv_cq_ex* entry) noexcept;

  ibv_cq_ex face;  ///< has the id and the status, and readers of the rest
  ibv_wc_opcode opcode;
  unsigned int flags;
  std::uint32_t vendor_error, byte_len, immediate, qp_num, src_qp, slid, flow_tag;
  std::uint16_t cvlan;
  std::uint8_t sl, dlid_path_bits;
  std::uint64_t timestamp, wallclock;
  ibv_wc_tm_info tag;
  VendorFields vendor;
};

/// What the handles of an extended CQ share.
struct PollState {
  ibv_cq_ex* cq = nullptr;
  /// `cq`, unless a loop must begin a new batch for each entry.
  ibv_cq_ex* cq_for_loops = nullptr;
  /// The program's code runs between two steps, on any thread, and may never come to `end_poll`. So where
  /// other calls need the CQ's lock, each step pauses.
  bool steps_pause = false;
  bool posts_take_lock = false;
  VendorFields (*read_vendor_fields)(ibv_cq_ex*) noexcept = nullptr;

  // The step-by-step poll.
  bool steps_keep_lock = false;  ///< `steps_pause`, but they need not while no call is concurrent
  bool in_batch = false;
  bool is_latest_in_ring = false;  ///< the last entry that a step found has no copy in `saved`
  ibv_cq_ex* entry = nullptr;      ///< `cq` while the device's batch is open, else `saved.face`, or null
  SavedEntry saved{};
};

/// A loop over an extended CQ. The members after `entry` are set only by a pause.
struct LoopPoll {
  explicit LoopPoll(const PollState* of) noexcept : state(of) {}

  const PollState* state;
  ibv_cq_ex* entry = nullptr;  ///< as in PollState
  LoopPoll* next_paused;
  SavedEntry saved;
};

/// The loop for which this thread holds a CQ's lock. There is at most one, so that no two threads can each
/// hold a lock that the other wants.
extern constinit thread_local LoopPoll* locking_poll;

/// A binding whose threads take turns under one lock, as Python's do, makes this 0 while all of them hold
/// that lock in turn. Any of them can then pause a step-by-step poll when it needs to, so steps need not.
extern constinit unsigned concurrent_callers;
/// Such a poll, which holds its CQ's lock. There is at most one, and none unless `concurrent_callers` is 0.
extern constinit PollState* locking_steps;

/// These need a `locking_poll` or `locking_steps`.
void pause_poll() noexcept;
void pause_poll_for_post() noexcept;

/// With one branch for both, since each post and poll asks.
inline bool holds_cq_lock() noexcept {
  return (reinterpret_cast<std::uintptr_t>(locking_poll) | reinterpret_cast<std::uintptr_t>(locking_steps)) !=
         0;
}

/// Comes before any call in which a provider may take a CQ's lock, and before a sleep.
inline void release_cq_lock() noexcept {
  if (holds_cq_lock()) [[unlikely]]
    pause_poll();
}

/// The same before a post, for which most providers and some CQs need no pause.
inline void release_cq_lock_for_post() noexcept {
  if (holds_cq_lock()) [[unlikely]]
    pause_poll_for_post();
}

/// Moves a loop to its next entry by a new batch. Throws EDEADLK if another loop of this thread locks the CQ.
bool restart(LoopPoll& poll);
/// Ends a loop that stands at an entry.
void abandon(LoopPoll& poll) noexcept;

/// For a step that has found an entry of a CQ whose steps pause. It does so now, or leaves that for later.
void pause_step(PollState& state) noexcept;
/// Comes before a step begins the device's batch. Throws EDEADLK if a loop of this thread locks the CQ.
void pause_others(const PollState& state);

// A binding's usual steps, in a fraction of the instructions: with no concurrent caller, no loop is open
// either.

/// True if `start_in_turn` may stand for `start_poll`.
inline bool can_start_in_turn(const PollState& state) noexcept {
  return !state.in_batch && state.steps_keep_lock &&
         (concurrent_callers | reinterpret_cast<std::uintptr_t>(locking_steps)) == 0;
}
/// Returns what ibv_start_poll does.
inline int start_in_turn(PollState& state, ibv_poll_cq_attr* attributes) noexcept {
  const int result = ibv_start_poll(state.cq, attributes);
  if (result != 0) return result;
  state.in_batch = state.is_latest_in_ring = true;
  state.entry = state.cq;
  locking_steps = &state;
  return 0;
}
/// `end_poll` for the `locking_steps`.
inline void end_in_turn() noexcept {
  PollState& state = *std::exchange(locking_steps, nullptr);
  state.in_batch = false;
  state.entry = nullptr;
  ibv_end_poll(state.cq);
}

/// Ends this thread's polls of a CQ that is about to be destroyed.
void end_polls(PollState& state) noexcept;

}  // namespace verbsmith::detail
