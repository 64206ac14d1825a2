// A completion queue whose entries are read in place, field by field.
#pragma once

#include <cerrno>
#include <chrono>
#include <iterator>

#include "verbsmith/completion_queue.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith {

struct ExtendedCqOptions {
  int entries = 256;
  CompletionFields fields = CompletionFields::standard;
  CompletionChannel channel;
  bool own_channel = true;  ///< as in CqOptions
  int vector = 0;
  CqFlags flags = CqFlags::none;
  ProtectionDomain parent_domain;
  void* user_context = nullptr;
};

namespace detail {
[[noreturn, gnu::cold]] void throw_missing_field(const char* field);
[[noreturn, gnu::cold]] void throw_out_of_order(const char* message);

struct PollState {
  /// `drained` is a batch that the user has yet to end, although the device's has ended.
  enum class Phase : char { idle, at_entry, drained };
  Phase phase = Phase::idle;
  /// Before rdma-core 55, rxe overruns its queue if a batch is ended after ibv_next_poll found nothing.
  bool one_entry_per_batch = false;
};

/// These two leave the device's batch open exactly if they return true.
inline bool first_entry(ibv_cq_ex* cq, ibv_poll_cq_attr attributes = {}) {
  const int result = ibv_start_poll(cq, &attributes);
  if (result == 0) return true;
  if (result != ENOENT) throw_poll_failure(ibv_cq_ex_to_cq(cq), result);
  return false;
}

inline bool next_entry(ibv_cq_ex* cq, bool one_entry_per_batch) {
  if (one_entry_per_batch) [[unlikely]] {
    ibv_end_poll(cq);
    return first_entry(cq);
  }
  const int result = ibv_next_poll(cq);
  if (result == 0) return true;
  ibv_end_poll(cq);
  if (result != ENOENT) throw_poll_failure(ibv_cq_ex_to_cq(cq), result);
  return false;
}
}  // namespace detail

/// The entry at which a poll stands, valid until the poll moves on. Reading a field that the CQ was
/// not created with throws EINVAL where the device has no reader for it.
class CompletionView {
 public:
  explicit CompletionView(ibv_cq_ex* cq) noexcept : cq_(cq) {}

  [[nodiscard]] std::uint64_t id() const noexcept { return cq_->wr_id; }
  [[nodiscard]] Status status() const noexcept { return static_cast<Status>(cq_->status); }
  [[nodiscard]] bool ok() const noexcept { return cq_->status == IBV_WC_SUCCESS; }
  [[nodiscard]] CompletionOpcode opcode() const {
    return static_cast<CompletionOpcode>(cq_->read_opcode(cq_));
  }
  [[nodiscard]] CompletionFlags flags() const { return CompletionFlags{cq_->read_wc_flags(cq_)}; }
  [[nodiscard]] std::uint32_t vendor_error() const { return cq_->read_vendor_err(cq_); }
  [[nodiscard]] std::uint32_t byte_len() const { return read(cq_->read_byte_len, "byte_len"); }
  [[nodiscard]] std::uint32_t qp_num() const { return read(cq_->read_qp_num, "qp_num"); }
  [[nodiscard]] std::uint32_t src_qp() const { return read(cq_->read_src_qp, "src_qp"); }
  [[nodiscard]] std::uint32_t slid() const { return read(cq_->read_slid, "slid"); }
  [[nodiscard]] std::uint8_t sl() const { return read(cq_->read_sl, "sl"); }
  [[nodiscard]] std::uint8_t dlid_path_bits() const {
    return read(cq_->read_dlid_path_bits, "dlid_path_bits");
  }
  [[nodiscard]] std::uint16_t cvlan() const { return read(cq_->read_cvlan, "cvlan"); }
  [[nodiscard]] std::uint32_t flow_tag() const { return read(cq_->read_flow_tag, "flow_tag"); }
  /// In ticks of the device's clock.
  [[nodiscard]] std::uint64_t timestamp() const { return read(cq_->read_completion_ts, "timestamp"); }
  /// Since the Unix epoch.
  [[nodiscard]] std::chrono::nanoseconds wallclock() const {
    return std::chrono::nanoseconds(read(cq_->read_completion_wallclock_ns, "wallclock"));
  }
  [[nodiscard]] ibv_wc_tm_info tag_info() const {
    if (cq_->read_tm_info == nullptr) detail::throw_missing_field("tag_info");
    ibv_wc_tm_info info{};
    cq_->read_tm_info(cq_, &info);
    return info;
  }

  /// The word that holds the immediate data, in network byte order, or the invalidated key.
  [[nodiscard]] std::uint32_t raw_immediate() const { return read(cq_->read_imm_data, "immediate"); }
  /// In host byte order.
  [[nodiscard]] std::optional<std::uint32_t> immediate() const {
    if (!has(flags(), CompletionFlags::with_immediate)) return std::nullopt;
    return be32toh(raw_immediate());
  }
  [[nodiscard]] std::optional<std::uint32_t> invalidated_rkey() const {
    if (!has(flags(), CompletionFlags::with_invalidate)) return std::nullopt;
    return raw_immediate();
  }

  /// Throws CompletionError unless `ok()`.
  CompletionView check() const {
    if (!ok()) fail(cq_);
    return *this;
  }

  /// The standard fields that the CQ has, to keep beyond the poll.
  [[nodiscard]] Completion copy() const;

 private:
  template <typename Value>
  Value read(Value (*reader)(ibv_cq_ex*), const char* field) const {
    if (reader == nullptr) detail::throw_missing_field(field);
    return reader(cq_);
  }
  [[noreturn, gnu::cold]] static void fail(ibv_cq_ex* cq);

  ibv_cq_ex* cq_;
};

/// One pass over the entries of an extended CQ, which ends the poll however the loop is left.
/// Devices lock the CQ meanwhile, so the loop may post but must not poll the same CQ.
class CompletionRange {
 public:
  class Iterator {
   public:
    using value_type = CompletionView;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(CompletionRange& range) noexcept : range_(&range) {}
    CompletionView operator*() const noexcept { return CompletionView(range_->cq_); }
    Iterator& operator++() {
      range_->open_ = false;  // stays so if the device fails
      range_->open_ = detail::next_entry(range_->cq_, range_->state_->one_entry_per_batch);
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t) const noexcept { return !range_->open_; }

   private:
    CompletionRange* range_;
  };

  CompletionRange(const CompletionRange&) = delete;
  CompletionRange& operator=(const CompletionRange&) = delete;
  ~CompletionRange() {
    if (open_) ibv_end_poll(cq_);
  }

  /// Only now is the first entry taken, so a range that is never walked loses nothing.
  [[nodiscard]] Iterator begin() {
    if (!open_) open_ = detail::first_entry(cq_);
    return Iterator(*this);
  }
  [[nodiscard]] static std::default_sentinel_t end() noexcept { return {}; }

 private:
  friend class ExtendedCompletionQueue;
  CompletionRange(ibv_cq_ex* cq, const detail::PollState* state) noexcept : cq_(cq), state_(state) {}

  ibv_cq_ex* cq_;
  const detail::PollState* state_;
  bool open_ = false;
};

/// Serves wherever a CompletionQueue does.
class ExtendedCompletionQueue : public CompletionQueue {
 public:
  ExtendedCompletionQueue() noexcept = default;
  explicit ExtendedCompletionQueue(std::shared_ptr<detail::Resource> resource) noexcept;

  [[nodiscard]] static ExtendedCompletionQueue borrow(ibv_cq_ex* native, Parents parents = {});
  [[nodiscard]] static ExtendedCompletionQueue adopt(ibv_cq_ex* native, Parents parents = {});
  [[nodiscard]] ibv_cq_ex* native_ex() const noexcept { return static_cast<ibv_cq_ex*>(native_); }

  using CompletionQueue::poll;
  /// `for (auto completion : cq.poll())` visits every entry that is there.
  [[nodiscard]] CompletionRange poll() const { return {native_ex(), &state()}; }

  // The same step by step, for one thread at a time. The CQ tracks the batch, so that no order of these
  // calls reaches the device wrongly.

  /// Begins a batch if there is an entry. Throws EINVAL within a batch.
  [[nodiscard]] bool start_poll(ibv_poll_cq_attr attributes = {}) const {
    if (in_batch()) detail::throw_out_of_order("start_poll within a batch: call end_poll first");
    if (!detail::first_entry(native_ex(), attributes)) return false;
    state_->phase = Phase::at_entry;
    return true;
  }
  /// Moves to the next entry if there is one; may be repeated if not. Throws EINVAL outside a batch.
  [[nodiscard]] bool next_poll() const {
    if (!in_batch()) detail::throw_out_of_order("no batch to continue: start_poll must succeed first");
    const bool found = std::exchange(state_->phase, Phase::drained) == Phase::at_entry
                           ? detail::next_entry(native_ex(), state_->one_entry_per_batch)
                           : detail::first_entry(native_ex());
    if (found) state_->phase = Phase::at_entry;
    return found;
  }
  /// Harmless outside a batch, and on an empty handle.
  void end_poll() const noexcept {
    if (*this && std::exchange(state_->phase, Phase::idle) == Phase::at_entry) ibv_end_poll(native_ex());
  }
  [[nodiscard]] bool in_batch() const { return state().phase != Phase::idle; }
  /// Throws EINVAL unless the latest step found an entry.
  [[nodiscard]] CompletionView current() const {
    if (state().phase != Phase::at_entry) {
      detail::throw_out_of_order("no current completion: read it after a successful poll, before end_poll");
    }
    return CompletionView(native_ex());
  }

 private:
  using Phase = detail::PollState::Phase;

  detail::PollState& state() const {
    checked();
    return *state_;
  }

  detail::PollState* state_ = nullptr;
};

}  // namespace verbsmith
