// Several requests posted at once.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "verbsmith/address_handle.hpp"
#include "verbsmith/memory_window.hpp"
#include "verbsmith/poll_state.hpp"
#include "verbsmith/work_request.hpp"

struct mlx5dv_qp_ex;

namespace verbsmith {

/// Where a request of an mlx5 DC initiator goes, as `mlx5::DcRoute` gives it. It does not keep the address
/// handle alive, which must outlive the statement that adds the request.
/// Man: mlx5dv_wr_post(3).
struct DcDestination {
  ibv_ah* route{};         ///< from `AddressHandle::native`
  std::uint64_t key{};     ///< must equal the target's
  std::uint32_t target{};  ///< the target's number
  std::uint16_t stream{};  ///< requests are ordered only within a stream
};

namespace detail {
[[noreturn, gnu::cold]] void throw_missing_operation(const char* operation);
[[noreturn, gnu::cold]] void throw_batch_misuse(const char* message);
[[noreturn, gnu::cold]] void throw_batch_failure(ibv_qp_ex* qp, int result);
[[noreturn, gnu::cold]] void throw_not_extended();

/// What names the other end of a request.
enum class Addressing : char { none, datagram, xrc, dc, unknown };

/// What the batches of a QP know of it.
struct BatchState {
  void address(const DcDestination& to) const noexcept {
    set_dc_address(direct_verbs, to.route, to.target, to.key, to.stream);
  }

  /// A request that brings just this needs no `admit_request`.
  std::atomic<Addressing> admits = Addressing::unknown;
  bool is_shared = false;                          ///< by QPs of any type, so `admits` stays unknown
  std::atomic<bool> awaits_first_request = false;  ///< see `has_room_for_first_request`
  bool has_flush = false;                          ///< its `wr_flush` may be read
  bool is_srd = false;
  /// Known only on libmlx5, which writes the payload of a TSO request that it has refused to a wild address.
  std::uint16_t max_tso_header = 0;
  bool can_look_for_room = false;  ///< `awaits_first_request` may be set
  bool is_recorded = false;        ///< the QP is a plain one, and the builders are the library's own
  /// As granted. Known of a QP that the library created.
  std::optional<ibv_qp_cap> capacity{};

  // Of a QP that mlx5's direct verbs made.
  mlx5dv_qp_ex* direct_verbs = nullptr;
  std::uint64_t direct_operations = 0;
  std::uint32_t max_inline_data = 0;
  std::uint32_t dc_streams = 0;  ///< 0 unless it is a DC initiator
  void (*set_dc_address)(mlx5dv_qp_ex*, ibv_ah*, std::uint32_t, std::uint64_t, std::uint16_t) = nullptr;
};

struct Brought {
  bool is_local, has_destination, has_remote_srq;
};

struct Admission {
  const char* problem;  ///< null if the request may be built
  Addressing addressing;
};

/// Leaves a DC request's target to `dc_problem`.
Admission admit_request(ibv_qp_ex* qp, BatchState& state, Brought brought) noexcept;

struct BatchTarget {
  ibv_qp_ex* qp;
  BatchState* state;
};

/// What tells a batch that must wait for room from one that can never fit. Only `try_submit` reads it, so the
/// compiler drops it from other batches.
struct BatchSize {
  std::size_t requests = 0;
  std::size_t most_slices = 0;
  std::size_t most_inline = 0;

  void add_slices(std::size_t count) noexcept { most_slices = count > most_slices ? count : most_slices; }
  void add_inline(std::size_t size) noexcept { most_inline = size > most_inline ? size : most_inline; }
};

/// Ends the batch, which `problem` may have spoilt.
Posted try_submit_batch(ibv_qp_ex* qp, BatchState& state, const char* problem, BatchSize size);

/// What keeps a DC initiator from sending to `destination`, or null.
inline const char* dc_problem(const BatchState& state, const DcDestination& destination) noexcept {
  if (destination.route == nullptr) return "a request on a DC initiator has no target: add .to(...)";
  if (destination.target > 0xffffff) return "the number of a DC target must fit 24 bits";
  return destination.stream == 0 || destination.stream < state.dc_streams
             ? nullptr
             : "the DC initiator was not created with that stream";
}

/// Throws EINVAL for a header that `state` says would be refused.
void check_tso_header(const BatchState& state, std::size_t size);

/// Null unless `state` says that the QP has it.
newer::FlushBuilder flush_builder(const ibv_qp_ex* qp, const BatchState& state) noexcept;

/// Comes before a QP's first batched request, at which libmlx5 crashes if the queue is full. It begins the
/// open batch anew, and clears `is_first` if there is room.
bool has_room_for_first_request(ibv_qp_ex* qp, std::atomic<bool>& is_first) noexcept;
/// The problem of a batch for which there was none.
extern const char* const no_room;
/// Aborts the batch, and throws.
[[noreturn, gnu::cold]] void refuse_batch(ibv_qp_ex* qp, const char* problem);

/// A list of the keys that windows had before a batch bound them, to restore if it is not posted.
struct EarlierKey;
EarlierKey* remember_key(const MemoryWindow& window, EarlierKey* list);
void release_keys(EarlierKey* list, bool restore) noexcept;

/// Devices leave null the builders that a QP was not created with.
template <typename Builder>
Builder require(Builder builder, const char* operation) {
  if (builder == nullptr) throw_missing_operation(operation);
  return builder;
}

/// In place of the data of a request that never leaves this side.
struct Local {};

/// A request's memory: slices, bytes to copy inline, or nothing.
inline void attach(ibv_qp_ex* qp, const Slice& local) {
  ibv_wr_set_sge(qp, local.lkey(), local.address(), local.size());
}
inline void attach(ibv_qp_ex* qp, Slices local) { ibv_wr_set_sge_list(qp, local.count(), local.native()); }
inline void attach(ibv_qp_ex* qp, std::span<const std::byte> bytes) {
  ibv_wr_set_inline_data(qp, const_cast<std::byte*>(bytes.data()), bytes.size());
}
inline void attach(ibv_qp_ex*, std::nullptr_t) {}
inline void attach(ibv_qp_ex*, Local) {}

template <typename Data>
std::uint64_t length_of(const Data& data) {
  if constexpr (std::convertible_to<const Data&, Slices>) {
    return Slices(data).size();
  } else {
    return bytes_of(data).size();
  }
}
}  // namespace detail

/// Whatever `Slices` takes.
template <typename Data>
concept SliceList = std::convertible_to<const Data&, Slices>;

/// What a batch sends: whatever `Slices` takes; or bytes, a string or a container, which are copied inline.
template <typename Data>
concept Payload = SliceList<Data> || detail::Copyable<const Data&> ||
                  std::convertible_to<const Data&, std::span<const std::byte>>;

/// Nothing is posted until `submit()`; a batch that is dropped posts nothing. Devices lock the send queue
/// meanwhile, so do not post to the same QP in another way. The QP must outlive the batch. A QP that was
/// created without `operations` takes every request but `bind`, `flush` and `atomic_write`.
///
///     auto batch = qp.batch();
///     batch.write(source.slice(0, 512), remote);
///     batch.send(source.slice(512, 8)).signaled(id);
///     batch.submit();
///
/// Throws: EINVAL after `submit`, or while an earlier request is still being added.
/// Threads: one at a time.
/// Man: ibv_wr_post(3).
class Batch {
 public:
  /// The request being added, which joins the batch at the end of its statement: devices need its id and
  /// flags first. It is unsignaled unless it says otherwise.
  template <typename Build, typename Data>
  class Request {
   public:
    Request(const Request&) = delete;
    Request& operator=(const Request&) = delete;
    [[gnu::always_inline]] ~Request() {
      ibv_qp_ex* const qp = batch_.qp_;
      batch_.adding_ = false;
      detail::BatchState& state = *batch_.state_;
      const auto [problem, addressing] = admit(qp, state);
      if (problem != nullptr) [[unlikely]] {
        batch_.problem_ = problem;
        return;
      }
      qp->wr_id = id_;
      qp->wr_flags = to_native(flags_);
      build_(qp);
      if (addressing == Addressing::datagram)
        ibv_wr_set_ud_addr(qp, destination_.route, destination_.qp_num, destination_.qkey);
      if (addressing == Addressing::xrc) ibv_wr_set_xrc_srqn(qp, remote_srq_);
      if (addressing == Addressing::dc) state.address(target_);
      detail::attach(qp, data_);
    }

    /// Sets the `wr_id` that comes back in the completion.
    Request&& id(std::uint64_t id) && noexcept {
      id_ = id;
      return std::move(*this);
    }
    /// Adds to the request's send flags.
    Request&& flags(SendFlags flags) && noexcept {
      flags_ |= flags;
      return std::move(*this);
    }
    /// Asks for a completion. An `id` of 0 leaves the id as it is.
    Request&& signaled(std::uint64_t id = 0) && noexcept {
      if (id != 0) id_ = id;
      return std::move(*this).flags(SendFlags::signaled);
    }
    /// Sets the datagram's destination. Required on a UD or SRD QP.
    Request&& to(const Destination& destination) && noexcept {
      destination_ = destination;
      return std::move(*this);
    }
    /// Sets the target. Required on a DC initiator.
    template <std::convertible_to<DcDestination> Target>
    Request&& to(const Target& target) && {
      target_ = target;
      has_target_ = true;
      return std::move(*this);
    }
    /// A temporary route would be gone before the request is built.
    template <std::convertible_to<DcDestination> Target>
      requires(std::is_class_v<Target> && !std::is_trivially_destructible_v<Target>)
    void to(Target&&) && = delete;
    /// Names the receiver's SRQ by its `number()`. Required on an XRC QP, except to bind or invalidate.
    Request&& to_srq(std::uint32_t number) && noexcept {
      remote_srq_ = number;
      has_remote_srq_ = true;
      return std::move(*this);
    }

   private:
    using Addressing = detail::Addressing;

    friend class Batch;
    Request(Batch& batch, Build build, Data data) noexcept : batch_(batch), build_(build), data_(data) {}

    /// Binding and invalidating are local, and so name no SRQ.
    static constexpr bool is_local = std::same_as<Data, detail::Local>;

    /// A constant, once the statement has been inlined.
    [[nodiscard, gnu::always_inline]] Addressing brought() const noexcept {
      if (is_local) return Addressing::none;
      if (has_target_) return Addressing::dc;
      if (has_remote_srq_) return Addressing::xrc;
      return destination_.route != nullptr ? Addressing::datagram : Addressing::none;
    }
    /// mlx5 would drop a request that lacks its address, and report success.
    [[nodiscard, gnu::always_inline]] detail::Admission admit(ibv_qp_ex* qp,
                                                              detail::BatchState& state) const noexcept {
      detail::release_cq_lock_for_post();
      detail::Admission admission{nullptr, brought()};
      if (state.admits.load(std::memory_order_relaxed) != admission.addressing) [[unlikely]]
        admission =
            detail::admit_request(qp, state, {is_local, destination_.route != nullptr, has_remote_srq_});
      if (admission.addressing == Addressing::dc && admission.problem == nullptr)
        admission.problem = detail::dc_problem(state, target_);
      return admission;
    }

    Batch& batch_;
    Build build_;
    Data data_;
    std::uint64_t id_ = 0;
    SendFlags flags_ = SendFlags::none;
    Destination destination_{};
    DcDestination target_{};
    std::uint32_t remote_srq_ = 0;
    bool has_remote_srq_ = false;
    bool has_target_ = false;
  };

 protected:
  Batch(ibv_qp_ex* qp, detail::BatchState* state) : qp_(qp), state_(state) {
    // Another thread may hold the send queue's lock while it waits for the CQ's.
    detail::release_cq_lock_for_post();
    ibv_wr_start(qp);
  }

  /// The request calls `builder(qp, arguments...)`. Defined first, since the calls below deduce its type.
  template <typename Data, typename Builder, typename... Arguments>
  [[gnu::always_inline]] auto add(const Data& data, Builder builder, const char* operation,
                                  Arguments... arguments) {
    check_idle();
    auto build = [=, call = detail::require(builder, operation)](ibv_qp_ex* qp) { call(qp, arguments...); };
    const auto attached = measure(data);
    adding_ = true;
    ++size_.requests;
    return Request<decltype(build), std::remove_const_t<decltype(attached)>>(*this, build, attached);
  }

  /// Returns `data` in a form that `detail::attach` takes.
  template <typename Data>
  [[gnu::always_inline]] auto measure(const Data& data) {
    if constexpr (std::same_as<Data, std::nullptr_t> || std::same_as<Data, detail::Local>) {
      return data;
    } else if constexpr (std::same_as<Data, Slice> || detail::HoldsSlice<const Data&>) {
      size_.add_slices(1);
      const Slice& slice = data;
      return slice;
    } else if constexpr (std::convertible_to<const Data&, Slices>) {
      const Slices slices = data;
      size_.add_slices(slices.count());
      return slices;
    } else {
      const std::span<const std::byte> bytes = detail::bytes_of(data);
      size_.add_inline(bytes.size());
      return bytes;
    }
  }

 public:
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() {
    if (open_) ibv_wr_abort(qp_);
    if (earlier_keys_ != nullptr) detail::release_keys(earlier_keys_, true);
  }

  /// Adds a send.
  /// Throws: EOPNOTSUPP if the QP lacks `Operations::send`.
  template <Payload Data = Slices>
  [[gnu::always_inline]] auto send(const Data& data) {
    return add(data, qp_->wr_send, "send");
  }
  /// Adds a send with immediate data, given in host byte order.
  /// Throws: EOPNOTSUPP if the QP lacks `Operations::send_with_immediate`.
  template <Payload Data = Slices>
  [[gnu::always_inline]] auto send(const Data& data, std::uint32_t immediate) {
    return add(data, qp_->wr_send_imm, "send_with_immediate", htobe32(immediate));
  }
  /// Adds a send that also invalidates the peer's key `rkey`.
  /// Throws: EOPNOTSUPP if the QP lacks `Operations::send_with_invalidate`.
  template <Payload Data = Slices>
  auto send_with_invalidate(const Data& data, std::uint32_t rkey) {
    return add(data, qp_->wr_send_inv, "send_with_invalidate", rkey);
  }
  /// Adds an RDMA write to the start of `remote`.
  /// Throws: ERANGE if `remote` is too short. EOPNOTSUPP if the QP lacks `Operations::write`.
  template <Payload Data = Slices>
  [[gnu::always_inline]] auto write(const Data& data, const RemoteSlice& remote) {
    detail::check_fits(detail::length_of(data), remote);
    return add(data, qp_->wr_rdma_write, "write", remote.rkey, remote.address);
  }
  /// Adds an RDMA write with immediate data, given in host byte order. It consumes one of the peer's
  /// receives.
  /// Throws: ERANGE if `remote` is too short. EOPNOTSUPP if the QP lacks `Operations::write_with_immediate`.
  template <Payload Data = Slices>
  [[gnu::always_inline]] auto write(const Data& data, const RemoteSlice& remote, std::uint32_t immediate) {
    detail::check_fits(detail::length_of(data), remote);
    return add(data, qp_->wr_rdma_write_imm, "write_with_immediate", remote.rkey, remote.address,
               htobe32(immediate));
  }
  /// Adds an RDMA read that fills `local` from the start of `remote`.
  /// Throws: ERANGE if `remote` is too short. EOPNOTSUPP if the QP lacks `Operations::read`.
  template <SliceList Data = Slices>
  [[gnu::always_inline]] auto read(const Data& local, const RemoteSlice& remote) {
    detail::check_fits(detail::length_of(local), remote);
    return add(local, qp_->wr_rdma_read, "read", remote.rkey, remote.address);
  }
  /// Adds an atomic addition to 8 aligned bytes at `remote`. The 8 bytes of `previous` get the old value.
  /// Throws: ERANGE if `remote` is too short. EOPNOTSUPP if the QP lacks `Operations::fetch_add`.
  auto fetch_add(const Slice& previous, const RemoteSlice& remote, std::uint64_t addend) {
    detail::check_fits(sizeof(std::uint64_t), remote);
    return add(previous, qp_->wr_atomic_fetch_add, "fetch_add", remote.rkey, remote.address, addend);
  }
  /// Adds an atomic compare-and-swap of 8 aligned bytes at `remote`. The 8 bytes of `previous` get the old
  /// value.
  /// Throws: ERANGE if `remote` is too short. EOPNOTSUPP if the QP lacks `Operations::compare_swap`.
  auto compare_swap(const Slice& previous, const RemoteSlice& remote, std::uint64_t expected,
                    std::uint64_t desired) {
    detail::check_fits(sizeof(std::uint64_t), remote);
    return add(previous, qp_->wr_atomic_cmp_swp, "compare_swap", remote.rkey, remote.address, expected,
               desired);
  }
  /// Adds a write of 8 aligned bytes that the peer sees all at once.
  /// Throws: ERANGE if `remote` is too short. EOPNOTSUPP if the QP lacks `Operations::atomic_write`.
  auto atomic_write(const std::uint64_t& value, const RemoteSlice& remote) {
    detail::check_fits(sizeof(std::uint64_t), remote);
    return add(nullptr, qp_->wr_atomic_write, "atomic_write", remote.rkey, remote.address, &value);
  }
  /// Adds a FLUSH, which completes once the earlier writes to `remote` have reached `placement`. The peer's
  /// QP and region need the matching `Access::flush_global` or `Access::flush_persistent`.
  /// Throws: EOPNOTSUPP if the QP lacks `Operations::flush`.
  auto flush(const RemoteSlice& remote, FlushPlacement placement = FlushPlacement::global) {
    return add(nullptr, detail::flush_builder(qp_, *state_), "flush", remote.rkey, remote.address,
               std::size_t{remote.size}, to_native(placement), newer::IBV_FLUSH_RANGE);
  }
  /// The same for the whole region that `remote` lies in.
  /// Throws: EOPNOTSUPP if the QP lacks `Operations::flush`.
  auto flush_region(const RemoteSlice& remote, FlushPlacement placement = FlushPlacement::global) {
    return add(nullptr, detail::flush_builder(qp_, *state_), "flush", remote.rkey, remote.address,
               std::size_t{0}, to_native(placement), newer::IBV_FLUSH_MR);
  }
  /// Adds a TCP payload that the device cuts into frames.
  /// Throws: EINVAL for an MSS of 0 or a header over 65535 bytes. EOPNOTSUPP if the QP lacks
  /// `Operations::tso`.
  template <SliceList Data = Slices>
  auto send_tso(const Data& payload, const Segmentation& segmentation) {
    detail::check(segmentation);
    detail::check_tso_header(*state_, segmentation.header.size());
    return add(payload, qp_->wr_send_tso, "tso", const_cast<std::byte*>(segmentation.header.data()),
               static_cast<std::uint16_t>(segmentation.header.size()), segmentation.mss);
  }
  /// Adds a local invalidation of `rkey`.
  /// Throws: EOPNOTSUPP if the QP lacks `Operations::local_invalidate`.
  auto invalidate(std::uint32_t rkey) {
    return add(detail::Local{}, qp_->wr_local_inv, "local_invalidate", rkey);
  }
  /// Binds a type 2 window under a new key, which `window.rkey()` then gives. Only this call allocates. If
  /// the batch is dropped, the window gets its old key back. No other thread may be using the window.
  /// Throws: ERANGE if the binding exceeds its region. EBADF if the window or the region is empty. EOPNOTSUPP
  /// if the QP lacks `Operations::bind_window`.
  auto bind(const MemoryWindow& window, const WindowBinding& binding) {
    check_idle();
    detail::require(qp_->wr_bind_mw, "bind_window");
    const ibv_mw_bind_info info = binding.native();
    window.keep_alive(binding.region);
    earlier_keys_ = detail::remember_key(window, earlier_keys_);
    return add(detail::Local{}, &bind_window, "bind_window", window.native(), info);
  }

  /// Posts all of the requests, or throws and posts none. But on a QP without `operations`, those before one
  /// that finds the queue full stay posted, and the PostError has its position.
  /// Throws: the driver's errno if it refuses the batch, such as ENOMEM for a full send queue. EINVAL if a
  /// request lacks the destination, SRQ or target that its QP needs.
  [[gnu::always_inline]] void submit() {
    check_idle();
    open_ = false;
    if (problem_ != nullptr) detail::refuse_batch(qp_, problem_);
    const int result = ibv_wr_complete(qp_);
    if (result != 0) detail::throw_batch_failure(qp_, result);
    if (earlier_keys_ != nullptr) detail::release_keys(std::exchange(earlier_keys_, nullptr), false);
  }
  /// Like `submit`, but a full send queue is no error. An extended QP then takes none of the requests, and a
  /// plain one those that fit. Either way the batch is over.
  /// Throws: what `submit` throws for any other reason. ENOMEM if even an empty queue is too short.
  Posted try_submit() {
    check_idle();
    open_ = false;
    const Posted posted = detail::try_submit_batch(qp_, *state_, problem_, size_);
    if (posted && earlier_keys_ != nullptr)
      detail::release_keys(std::exchange(earlier_keys_, nullptr), false);
    return posted;
  }

 private:
  friend class QueuePair;

  void check_idle() const {
    if (!open_) detail::throw_batch_misuse("it has been submitted already");
    if (adding_) detail::throw_batch_misuse("a request is still being added: do not keep one in a variable");
  }
  /// The provider finds the window by its old key, so the new one is recorded only afterwards.
  static void bind_window(ibv_qp_ex* qp, ibv_mw* window, ibv_mw_bind_info info) {
    const std::uint32_t rkey = ibv_inc_rkey(window->rkey);
    ibv_wr_bind_mw(qp, window, rkey, &info);
    window->rkey = rkey;
  }

  ibv_qp_ex* qp_;
  detail::EarlierKey* earlier_keys_ = nullptr;
  const char* problem_ = nullptr;
  detail::BatchState* state_;
  detail::BatchSize size_;
  bool open_ = true;
  bool adding_ = false;
};

}  // namespace verbsmith
