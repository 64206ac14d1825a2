#include "verbsmith/request_builder.hpp"

#include <cstring>

#include "verbs/qp_resource.hpp"

namespace verbsmith {

using namespace detail;

namespace {

/// Other providers let a later setter replace an earlier one, so only mlx5's users are refused.
[[gnu::cold, gnu::noinline]] void refuse_another(const QueuePair& qp, const char* what) {
  if (Internals::state<QpResource>(qp).provider.counts_setters)
    throw_batch_misuse(format("the request has its {} already, or takes none", what).c_str());
}

void settle(bool& needed, const QueuePair& qp, const char* what) {
  if (!std::exchange(needed, false)) refuse_another(qp, what);
}

}  // namespace

const char* const detail::no_room = "the send queue is full";

bool detail::has_room_for_first_request(ibv_qp_ex* qp, std::atomic<bool>& is_first) noexcept {
  ibv_wr_abort(qp);
  const bool is_full = is_send_queue_full(&qp->qp_base);
  ibv_wr_start(qp);
  if (!is_full) is_first.store(false, std::memory_order_relaxed);
  return !is_full;
}

Admission detail::admit_request(ibv_qp_ex* qp, BatchState& state, Brought brought) noexcept {
  const ibv_qp_type type = qp->qp_base.qp_type;
  Addressing needed = Addressing::none;
  if (type == IBV_QPT_UD || state.is_srd) needed = Addressing::datagram;
  if (type == IBV_QPT_XRC_SEND) needed = Addressing::xrc;
  if (state.dc_streams != 0) needed = Addressing::dc;

  if (needed == Addressing::datagram && !brought.is_local && !brought.has_destination) {
    return {state.is_srd ? "a request on an SRD QP has no destination: add .to(...)"
                         : "a request on a UD QP has no destination: add .to(...)"};
  }
  if (needed == Addressing::xrc && !brought.is_local && !brought.has_remote_srq)
    return {"a request on an XRC QP names no SRQ: add .to_srq(...)"};
  if (state.awaits_first_request.load(std::memory_order_relaxed) &&
      !has_room_for_first_request(qp, state.awaits_first_request)) {
    return {no_room};
  }
  if (!state.is_shared) state.admits.store(needed, std::memory_order_relaxed);
  return {nullptr, brought.is_local ? Addressing::none : needed};
}

void detail::refuse_batch(ibv_qp_ex* qp, const char* problem) {
  ibv_wr_abort(qp);
  if (problem == no_room) throw_batch_failure(qp, ENOMEM);
  throw_batch_misuse(problem);
}

newer::FlushBuilder detail::flush_builder(const ibv_qp_ex* qp, const BatchState& state) noexcept {
  newer::FlushBuilder builder = nullptr;
  if (state.has_flush) {
    std::memcpy(static_cast<void*>(&builder), reinterpret_cast<const std::byte*>(qp) + newer::wr_flush_offset,
                sizeof builder);
  }
  return builder;
}

RequestBuilder::RequestBuilder(QueuePair qp)
    : qp_(std::move(qp)),
      ex_(qp_.native_ex()),
      has_addresses_(live(qp_)->qp_type == IBV_QPT_XRC_SEND || qp_.sends_datagrams() ||
                     qp_.takes_only_batches_),
      posts_take_cq_lock_(Internals::state<QpResource>(qp_).provider.posts_take_cq_lock) {
  if (ex_ == nullptr) throw_not_extended();
}

void RequestBuilder::check_open() const {
  if (!open_) throw_batch_misuse("none has been started");
}

void RequestBuilder::check_request() const {
  check_open();
  if (!has_request_) throw_batch_misuse("it has no request to complete yet");
}

// mlx5 finishes a request only in its last setter, and silently drops one that lacks any.
void RequestBuilder::finish_request() {
  static constexpr ibv_sge none{};
  unaddressed_ |= needs_address_;
  unconfigured_ |= std::exchange(missing_setters_, 0) != 0;
  if (std::exchange(needs_data_, false) && !overflowed_) ibv_wr_set_sge_list(ex_, 0, &none);
}

bool RequestBuilder::begin_request(Takes takes) {
  finish_request();
  if (posts_take_cq_lock_) {
    release_cq_lock_for_post();
    std::atomic<bool>& is_first = qp_.batch_state_->awaits_first_request;
    if (!overflowed_ && is_first.load(std::memory_order_relaxed))
      overflowed_ = !has_room_for_first_request(ex_, is_first);
  }
  has_request_ = true;
  needs_data_ = takes == Takes::address_and_data;
  needs_address_ = takes != Takes::nothing && has_addresses_;
  return !overflowed_;
}

template <RequestBuilder::Takes takes, typename Builder, typename... Arguments>
void RequestBuilder::add(Builder builder, const char* operation, Arguments... arguments) {
  check_open();
  require(builder, operation);
  if (begin_request(takes)) builder(ex_, arguments...);
}

void RequestBuilder::start() {
  if (open_) throw_batch_misuse("it has been started already: complete or abort it first");
  if (posts_take_cq_lock_) release_cq_lock_for_post();
  ibv_wr_start(ex_);
  open_ = true;
  has_request_ = needs_data_ = needs_address_ = unaddressed_ = unconfigured_ = overflowed_ = false;
  missing_setters_ = 0;
}

void RequestBuilder::complete() {
  check_open();
  finish_request();
  if (unaddressed_ || unconfigured_) {
    abort();
    if (unconfigured_) throw_batch_misuse("the configuration of a key got fewer setters than it announced");
    if (qp_.takes_only_batches_) throw_batch_misuse("a request on a DC initiator has no target");
    if (qp_.batch_state_->is_srd) throw_batch_misuse("a request on an SRD QP has no destination");
    throw_batch_misuse(qp_.type() == QpType::ud ? "a request on a UD QP has no destination"
                                                : "a request on an XRC QP names no SRQ");
  }
  open_ = false;
  if (overflowed_) refuse_batch(ex_, no_room);
  if (const int result = ibv_wr_complete(ex_); result != 0) throw_batch_failure(ex_, result);
}

void RequestBuilder::abort() noexcept {
  if (std::exchange(open_, false)) ibv_wr_abort(ex_);
}

void RequestBuilder::send() { add(ex_->wr_send, "send"); }

void RequestBuilder::send_with_immediate(std::uint32_t immediate) {
  add(ex_->wr_send_imm, "send_with_immediate", immediate);
}

void RequestBuilder::send_with_invalidate(std::uint32_t rkey) {
  add(ex_->wr_send_inv, "send_with_invalidate", rkey);
}

void RequestBuilder::send_tso(const Segmentation& segmentation) {
  detail::check(segmentation);
  check_tso_header(Internals::state<QpResource>(qp_).batches, segmentation.header.size());
  add(ex_->wr_send_tso, "tso", const_cast<std::byte*>(segmentation.header.data()),
      static_cast<std::uint16_t>(segmentation.header.size()), segmentation.mss);
}

void RequestBuilder::write(std::uint32_t rkey, std::uint64_t address) {
  add(ex_->wr_rdma_write, "write", rkey, address);
}

void RequestBuilder::write_with_immediate(std::uint32_t rkey, std::uint64_t address,
                                          std::uint32_t immediate) {
  add(ex_->wr_rdma_write_imm, "write_with_immediate", rkey, address, immediate);
}

void RequestBuilder::read(std::uint32_t rkey, std::uint64_t address) {
  add(ex_->wr_rdma_read, "read", rkey, address);
}

void RequestBuilder::fetch_add(std::uint32_t rkey, std::uint64_t address, std::uint64_t addend) {
  add(ex_->wr_atomic_fetch_add, "fetch_add", rkey, address, addend);
}

void RequestBuilder::compare_swap(std::uint32_t rkey, std::uint64_t address, std::uint64_t expected,
                                  std::uint64_t desired) {
  add(ex_->wr_atomic_cmp_swp, "compare_swap", rkey, address, expected, desired);
}

void RequestBuilder::atomic_write(std::uint32_t rkey, std::uint64_t address, const void* value) {
  add<Takes::address>(ex_->wr_atomic_write, "atomic_write", rkey, address, value);
}

void RequestBuilder::flush(std::uint32_t rkey, std::uint64_t address, std::size_t length,
                           std::uint8_t placement, std::uint8_t selectivity) {
  check_open();
  add<Takes::address>(flush_builder(ex_, *qp_.batch_state_), "flush", rkey, address, length, placement,
                      selectivity);
}

void RequestBuilder::bind(const MemoryWindow& window, std::uint32_t rkey, const ibv_mw_bind_info& binding) {
  if (binding.mr == nullptr) throw_empty(Kind<ibv_mr>::name);
  add<Takes::nothing>(ex_->wr_bind_mw, "bind_window", live(window), rkey, &binding);
}

void RequestBuilder::invalidate(std::uint32_t rkey) {
  add<Takes::nothing>(ex_->wr_local_inv, "local_invalidate", rkey);
}

void RequestBuilder::set_slices(std::span<const ibv_sge> slices) {
  check_request();
  settle(needs_data_, qp_, "data");
  if (overflowed_) return;
  if (slices.size() == 1) return attach(ex_, Slice(slices.front()));
  ibv_wr_set_sge_list(ex_, slices.size(), slices.data());
}

void RequestBuilder::set_inline_data(std::span<const ibv_data_buf> buffers) {
  check_request();
  settle(needs_data_, qp_, "data");
  if (overflowed_) return;
  if (buffers.size() == 1) return ibv_wr_set_inline_data(ex_, buffers.front().addr, buffers.front().length);
  ibv_wr_set_inline_data_list(ex_, buffers.size(), buffers.data());
}

void RequestBuilder::set_destination(const Destination& destination) {
  check_request();
  if (!qp_.sends_datagrams()) throw_batch_misuse("only a request on a UD QP has a destination");
  if (destination.route == nullptr) throw_empty(Kind<ibv_ah>::name);
  settle(needs_address_, qp_, "destination");
  if (overflowed_) return;
  ibv_wr_set_ud_addr(ex_, destination.route, destination.qp_num, destination.qkey);
}

void RequestBuilder::set_target(const DcDestination& target) {
  check_request();
  const BatchState& state = *qp_.batch_state_;
  if (state.dc_streams == 0) throw_batch_misuse("only a request on a DC initiator has a target");
  if (const char* problem = dc_problem(state, target)) throw_batch_misuse(problem);
  settle(needs_address_, qp_, "target");
  state.address(target);
}

void RequestBuilder::set_remote_srq(std::uint32_t number) {
  check_request();
  if (qp_.type() != QpType::xrc_send) throw_batch_misuse("only a request on an XRC QP names a remote SRQ");
  settle(needs_address_, qp_, "SRQ");
  if (overflowed_) return;
  ibv_wr_set_xrc_srqn(ex_, number);
}

}  // namespace verbsmith
