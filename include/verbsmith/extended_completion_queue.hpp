// A completion queue whose entries are read in place, field by field.
#pragma once

#include <cerrno>
#include <chrono>
#include <iterator>

#include "verbsmith/completion_queue.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith {

/// For `Context::create_extended_cq`.
/// Man: ibv_create_cq_ex(3).
struct ExtendedCqOptions {
  int entries = 256;  ///< the least that it must hold; the device may round it up
  /// A device that refuses the standard fields gives them without `dlid_path_bits`, if it can.
  CompletionFields fields = CompletionFields::standard;
  CompletionChannel channel{};       ///< gets its events; it must be of the same context
  bool own_channel = true;           ///< as in CqOptions
  int vector = 0;                    ///< the interrupt vector, below `Context::completion_vectors`
  CqFlags flags = CqFlags::none;     ///< such as a promise that one thread at a time polls it
  ProtectionDomain parent_domain{};  ///< supplies its thread domain or its allocator
  void* user_context = nullptr;      ///< stored in `cq_context`, which the library never reads
};

namespace detail {
/// For a handle that is not empty.
inline PollState& poll_state_of(const ExtendedCompletionQueue& cq) noexcept;

[[noreturn, gnu::cold]] void throw_missing_field(const char* field);
[[noreturn, gnu::cold]] void throw_out_of_order(const char* message);
[[noreturn, gnu::cold, gnu::noinline]] inline void end_failed_poll(ibv_cq_ex* cq, int result) {
  ibv_end_poll(cq);
  throw_poll_failure(ibv_cq_ex_to_cq(cq), result);
}

/// These two leave the device's batch open exactly if they return true.
inline bool first_entry(ibv_cq_ex* cq, ibv_poll_cq_attr attributes = {}) {
  const int result = ibv_start_poll(cq, &attributes);
  if (result == 0) [[likely]]
    return true;
  if (result != ENOENT) throw_poll_failure(ibv_cq_ex_to_cq(cq), result);
  return false;
}

/// `ended()` is called when the batch ends, before any exception.
template <typename Ended>
bool next_entry(ibv_cq_ex* cq, Ended ended) {
  const int result = ibv_next_poll(cq);
  if (result == 0) [[likely]]
    return true;
  if (result != ENOENT) [[unlikely]] {
    ended();
    end_failed_poll(cq, result);
  }
  ibv_end_poll(cq);
  ended();
  return false;
}

#pragma GCC diagnostic push
#if !defined(__clang__) && __GNUC__ >= 12
// ~CompletionRange clears the pointer, in a function that GCC cannot see into.
#pragma GCC diagnostic ignored "-Wdangling-pointer"
#endif
inline bool open(LoopPoll& poll) {
  ibv_cq_ex* const cq = poll.state->cq;
  if (!first_entry(cq)) return false;
  poll.entry = cq;
  locking_poll = &poll;
  return true;
}
#pragma GCC diagnostic pop

inline bool start(LoopPoll& poll) {
  if (poll.entry != nullptr) return true;
  if (locking_poll != nullptr) [[unlikely]]
    return restart(poll);
  return open(poll);
}

/// `cq_for_loops` is that of the poll's state, which a loop keeps at hand.
inline bool advance(LoopPoll& poll, ibv_cq_ex* cq_for_loops) {
  if (poll.entry != cq_for_loops) [[unlikely]]
    return restart(poll);
  const bool has_entry = next_entry(cq_for_loops, [&] {
    locking_poll = nullptr;
    poll.entry = nullptr;
  });
  assume(!has_entry || poll.entry == cq_for_loops);
  return has_entry;
}
}  // namespace detail

/// The entry at which a poll stands, valid until the poll moves on. Read only the fields that the CQ was
/// created with: some devices answer for the others with garbage. Of a failed entry only `id`, `status`,
/// `qp_num` and `vendor_error` are meaningful.
/// Throws: EINVAL if it reads a field that the CQ has no reader for.
/// Threads: only the one that polls.
/// Man: ibv_create_cq_ex(3).
class CompletionView {
 public:
  /// Views the current entry of a CQ that the caller polls with ibv_start_poll.
  explicit CompletionView(ibv_cq_ex* cq) noexcept : cq_(cq) {}

  /// What the ibv_wc_read_* calls take. It is the CQ itself, or a copy of the entry if the poll has paused.
  [[nodiscard]] ibv_cq_ex* native() const noexcept { return cq(); }
  /// The `wr_id` that the request was posted with.
  [[nodiscard]] std::uint64_t id() const noexcept { return cq()->wr_id; }
  /// How the request ended.
  [[nodiscard]] Status status() const noexcept { return static_cast<Status>(cq()->status); }
  /// Whether the status is `success`.
  [[nodiscard]] bool ok() const noexcept { return cq()->status == IBV_WC_SUCCESS; }
  /// The kind of request that completed.
  /// Throws: nothing.
  [[nodiscard]] CompletionOpcode opcode() const {
    return static_cast<CompletionOpcode>(call(cq()->read_opcode));
  }
  /// What came with a received message, such as a GRH or immediate data.
  /// Throws: nothing.
  [[nodiscard]] CompletionFlags flags() const { return CompletionFlags{call(cq()->read_wc_flags)}; }
  /// The device's own code for a failure, and 0 for a success.
  /// Throws: nothing.
  [[nodiscard]] std::uint32_t vendor_error() const {
    // A successful entry of mlx5 has a part of its timestamp there.
    return ok() ? 0 : call(cq()->read_vendor_err);
  }
  /// The bytes that a receive, a read or an atomic got. For a datagram it includes `grh_size`.
  [[nodiscard]] std::uint32_t byte_len() const { return read(cq()->read_byte_len, "byte_len"); }
  /// The number of the local QP.
  [[nodiscard]] std::uint32_t qp_num() const { return read(cq()->read_qp_num, "qp_num"); }
  /// The number of the QP that sent a received datagram.
  [[nodiscard]] std::uint32_t src_qp() const { return read(cq()->read_src_qp, "src_qp"); }
  /// The source LID of a received datagram.
  [[nodiscard]] std::uint32_t slid() const { return read(cq()->read_slid, "slid"); }
  /// The service level of a received datagram.
  [[nodiscard]] std::uint8_t sl() const { return read(cq()->read_sl, "sl"); }
  /// The low bits of the LID that a datagram was sent to.
  [[nodiscard]] std::uint8_t dlid_path_bits() const {
    return read(cq()->read_dlid_path_bits, "dlid_path_bits");
  }
  /// The VLAN tag that the device stripped from a received frame.
  [[nodiscard]] std::uint16_t cvlan() const { return read(cq()->read_cvlan, "cvlan"); }
  /// The tag that a flow rule's TagAction gave a received frame.
  [[nodiscard]] std::uint32_t flow_tag() const { return read(cq()->read_flow_tag, "flow_tag"); }
  /// When it completed, in ticks of the device's clock.
  [[nodiscard]] std::uint64_t timestamp() const { return read(cq()->read_completion_ts, "timestamp"); }
  /// When it completed, since the Unix epoch.
  [[nodiscard]] std::chrono::nanoseconds wallclock() const {
    return std::chrono::nanoseconds(read(cq()->read_completion_wallclock_ns, "wallclock"));
  }
  /// The tag and the application's word from a message's tag matching header.
  [[nodiscard]] ibv_wc_tm_info tag_info() const {
    if (cq()->read_tm_info == nullptr) detail::throw_missing_field("tag_info");
    ibv_wc_tm_info info{};
    cq()->read_tm_info(cq(), &info);
    return info;
  }

  /// The word that holds the immediate data, in network byte order, or the invalidated key.
  [[nodiscard]] std::uint32_t raw_immediate() const { return read(cq()->read_imm_data, "immediate"); }
  /// The immediate data in host byte order, if the message had any.
  [[nodiscard]] std::optional<std::uint32_t> immediate() const {
    if (!has(flags(), CompletionFlags::with_immediate)) return std::nullopt;
    return be32toh(raw_immediate());
  }
  /// The key that a send with invalidate has invalidated, if the message was one.
  [[nodiscard]] std::optional<std::uint32_t> invalidated_rkey() const {
    if (!has(flags(), CompletionFlags::with_invalidate)) return std::nullopt;
    return raw_immediate();
  }

  /// Returns the view if the request succeeded.
  /// Throws: CompletionError unless `ok()`.
  CompletionView check() const {
    if (!ok()) fail(cq());
    return *this;
  }

  /// The standard fields that the CQ has, to keep beyond the poll.
  /// Throws: nothing.
  [[nodiscard]] Completion copy() const;

 private:
  friend class CompletionRange;
  explicit CompletionView(const detail::LoopPoll& poll) noexcept : poll_(&poll) {}

  /// A loop's entry moves when the loop is paused.
  [[nodiscard]] ibv_cq_ex* cq() const noexcept { return poll_ != nullptr ? poll_->entry : cq_; }
  template <typename Value>
  Value read(Value (*reader)(ibv_cq_ex*), const char* field) const {
    if (reader == nullptr) detail::throw_missing_field(field);
    return call(reader);
  }
  template <typename Value>
  Value call(Value (*reader)(ibv_cq_ex*)) const {
    ibv_cq_ex* const entry = cq();
    const Value value = reader(entry);
    detail::assume(cq() == entry);
    return value;
  }
  [[noreturn, gnu::cold]] static void fail(ibv_cq_ex* cq);

  ibv_cq_ex* cq_ = nullptr;
  const detail::LoopPoll* poll_ = nullptr;
};

/// One pass over the entries of an extended CQ, which ends the poll however the loop is left.
/// The loop may post, close and make any other call of the library, but stays on one thread and begins no
/// other extended poll of the same CQ. On a NIC it holds the CQ's lock, so it hangs if it waits for a thread,
/// or for a mutex of one, that uses the CQ or closes one of its QPs: use `start_poll` and `next_poll` there.
/// Throws: EDEADLK if another loop of this thread is polling the CQ, or the driver's errno if it refuses.
/// Threads: only the one that runs the loop.
/// Man: ibv_create_cq_ex(3).
class CompletionRange {
 public:
  /// An input iterator: each entry is visited once.
  class Iterator {
   public:
    /// What an entry is read through.
    using value_type = CompletionView;
    /// As std::input_iterator requires.
    using difference_type = std::ptrdiff_t;

    /// Begins the poll, as `CompletionRange::begin` does.
    /// Throws: EDEADLK if another loop of this thread is polling the CQ, or the driver's errno if it refuses.
    explicit Iterator(CompletionRange& range)
        : range_(&range), cq_(range.poll_.state->cq_for_loops), more_(detail::start(range.poll_)) {}
    /// The current entry. The iterator must not be at the end.
    CompletionView operator*() const noexcept { return CompletionView(range_->poll_); }
    /// Moves to the next entry, or ends the poll if there is none. The iterator must not be at the end.
    Iterator& operator++() {
      more_ = detail::advance(range_->poll_, cq_);
      return *this;
    }
    void operator++(int) { ++*this; }
    /// Whether the CQ had no more entries.
    bool operator==(std::default_sentinel_t) const noexcept { return !more_; }

   private:
    CompletionRange* range_;
    ibv_cq_ex* cq_;
    bool more_;
  };

  CompletionRange(const CompletionRange&) = delete;
  CompletionRange& operator=(const CompletionRange&) = delete;
  ~CompletionRange() {
    if (poll_.entry != nullptr) detail::abandon(poll_);
  }

  /// Begins the poll. Only now is the first entry taken, so a range that is never walked loses nothing.
  [[nodiscard]] Iterator begin() { return Iterator(*this); }
  /// The sentinel that an iterator equals once the CQ has no more entries.
  [[nodiscard]] static std::default_sentinel_t end() noexcept { return {}; }

 private:
  friend class ExtendedCompletionQueue;
  explicit CompletionRange(const detail::PollState* state) noexcept : poll_(state) {}

  detail::LoopPoll poll_;
};

/// A CQ whose entries are read in place, which `Context::create_extended_cq` makes. It serves wherever a
/// CompletionQueue does.
/// Man: ibv_create_cq_ex(3).
class ExtendedCompletionQueue : public CompletionQueue {
 public:
  ExtendedCompletionQueue() noexcept = default;
  explicit ExtendedCompletionQueue(std::shared_ptr<detail::Resource> resource) noexcept;

  /// Uses an extended CQ that someone else destroys.
  /// Throws: EINVAL if `native` is null.
  /// Threads: any.
  [[nodiscard]] static ExtendedCompletionQueue borrow(ibv_cq_ex* native, Parents parents = {});
  /// Takes over an extended CQ of the process's driver, and destroys it before letting `parents` go.
  /// Throws: EINVAL if `native` is null.
  /// Threads: any.
  [[nodiscard]] static ExtendedCompletionQueue adopt(ibv_cq_ex* native, Parents parents = {});
  /// Valid while the CQ lives; null if the handle is empty.
  [[nodiscard]] ibv_cq_ex* native_ex() const noexcept { return static_cast<ibv_cq_ex*>(native_); }

  using CompletionQueue::poll;
  /// `for (auto completion : cq.poll())` visits every entry that is there. The loop must end on the thread
  /// that began it.
  [[nodiscard]] CompletionRange poll() const { return CompletionRange(&state()); }

  // The same step by step, for one thread at a time. The CQ tracks the batch, so that no order of these
  // calls reaches the device wrongly, and no other call can hang within it.

  /// Begins a batch if there is an entry, and says whether there was.
  /// Throws: EINVAL within a batch. EDEADLK within a loop over the same CQ.
  /// Threads: one at a time, for all copies of the handle.
  [[nodiscard]] bool start_poll(ibv_poll_cq_attr attributes = {}) const {
    if (in_batch()) detail::throw_out_of_order("start_poll within a batch: call end_poll first");
    return state_->in_batch = step(attributes);
  }
  /// Moves to the next entry if there is one; may be repeated if not.
  /// Throws: EINVAL outside a batch.
  /// Threads: one at a time, for all copies of the handle.
  [[nodiscard]] bool next_poll() const {
    if (!in_batch()) detail::throw_out_of_order("no batch to continue: start_poll must succeed first");
    if (state_->entry != native_ex()) return step({});
    return detail::next_entry(native_ex(), [this] { forget_entry(); });
  }
  /// Ends the batch. Harmless outside a batch, and on an empty handle.
  /// Threads: one at a time, for all copies of the handle.
  void end_poll() const noexcept {
    if (!*this) return;
    state_->in_batch = false;
    const bool is_open = state_->entry == native_ex();
    forget_entry();
    if (is_open) ibv_end_poll(native_ex());
  }
  /// Whether a `start_poll` has succeeded, and `end_poll` has yet to follow.
  /// Threads: one at a time, for all copies of the handle.
  [[nodiscard]] bool in_batch() const { return state().in_batch; }
  /// The entry at which the batch stands.
  /// Throws: EINVAL unless the latest step found an entry.
  /// Threads: one at a time, for all copies of the handle.
  [[nodiscard]] CompletionView current() const {
    if (state().entry == nullptr) {
      detail::throw_out_of_order("no current completion: read it after a successful poll, before end_poll");
    }
    return CompletionView(state_->entry);
  }
  /// `current()`, but on a NIC also the last entry of a batch that has ended, which programs in C
  /// go on reading from the ring.
  /// Throws: EINVAL if there is neither.
  /// Threads: one at a time.
  [[nodiscard]] CompletionView latest() const {
    ibv_cq_ex* const entry = state().entry;
    return CompletionView(entry != nullptr ? entry : ended_entry());
  }

 private:
  friend detail::PollState& detail::poll_state_of(const ExtendedCompletionQueue& cq) noexcept;

  /// Begins a batch of the device's.
  [[nodiscard]] bool step(ibv_poll_cq_attr attributes) const {
    detail::PollState& state = *state_;
    if (detail::holds_cq_lock() && state.steps_pause) [[unlikely]]
      detail::pause_others(state);
    state.entry = nullptr;
    if (!detail::first_entry(native_ex(), attributes)) return false;
    state.entry = state.cq;
    if (state.steps_pause) detail::pause_step(state);
    return true;
  }
  [[nodiscard, gnu::cold]] ibv_cq_ex* ended_entry() const;
  void forget_entry() const noexcept {
    state_->entry = nullptr;
    if (detail::locking_steps == state_) detail::locking_steps = nullptr;
  }

  detail::PollState& state() const {
    checked();
    return *state_;
  }

  detail::PollState* state_ = nullptr;
};

namespace detail {
inline PollState& poll_state_of(const ExtendedCompletionQueue& cq) noexcept { return *cq.state_; }
}  // namespace detail

}  // namespace verbsmith
