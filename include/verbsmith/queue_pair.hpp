// A send queue and a receive queue.
#pragma once

#include <cstdint>
#include <span>

#include "verbsmith/address_handle.hpp"
#include "verbsmith/batch.hpp"
#include "verbsmith/qp_options.hpp"
#include "verbsmith/shortcut.hpp"
#include "verbsmith/work_request.hpp"

namespace verbsmith {

struct FlowOptions;

struct QpQuery {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr creation{};
};

/// Posting is inline and allocates nothing. The memory of a request belongs to the device until its
/// completion, or a later one of the same queue, has been polled.
class QueuePair : public Handle<QueuePair, ibv_qp> {
 public:
  QueuePair() noexcept = default;
  explicit QueuePair(std::shared_ptr<detail::Resource> resource) noexcept;

  [[nodiscard]] std::uint32_t number() const { return checked()->qp_num; }
  [[nodiscard]] QpType type() const { return static_cast<QpType>(checked()->qp_type); }
  /// Asks the device, which moves a QP to `error` on its own.
  [[nodiscard]] QpState state() const;
  /// What the device granted, which may be more than was asked for.
  [[nodiscard]] QpCapacity capacity() const;
  [[nodiscard]] Context context() const;
  /// Each is empty if the QP has none.
  [[nodiscard]] ProtectionDomain pd() const;
  [[nodiscard]] CompletionQueue send_cq() const;
  [[nodiscard]] CompletionQueue recv_cq() const;
  [[nodiscard]] SharedReceiveQueue srq() const;
  /// Null unless it is an extended QP.
  [[nodiscard]] ibv_qp_ex* native_ex() const noexcept {
    if (native_ == nullptr) return nullptr;
    return extended_ != nullptr ? extended_ : find_extended();
  }

  /// What the peer passes to `connect`, or to `create_address_handle`.
  [[nodiscard]] QpAddress address(const Source& source = {}) const;
  /// Takes an RC, UC or XRC QP from `reset` or `init` until it is ready to talk to `peer`.
  void connect(const QpAddress& peer, const ConnectOptions& options = {}) const;
  /// Takes a UD or raw packet QP from `reset` to `rts`.
  void activate(const ActivateOptions& options = {}) const;
  void modify(const QpAttributes& attributes) const;
  void modify(const ibv_qp_attr& attributes, int mask) const;
  /// The device may fill in more than `mask` asks for. By default: all that any device reports.
  [[nodiscard]] QpQuery query(int mask = (IBV_QP_DEST_QPN << 1) - 1) const;

  void post_recv(Slices local, std::uint64_t id = 0) const { post(detail::receive_request(local, id)); }

  void post_send(Slices local, const SendOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill(request, IBV_WR_SEND, local, options);
    detail::add_immediate(request, IBV_WR_SEND_WITH_IMM, options);
    post_connected(request);
  }
  /// Sends a datagram.
  void post_send_to(Slices local, const Destination& destination, const SendOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill(request, IBV_WR_SEND, local, options);
    detail::add_immediate(request, IBV_WR_SEND_WITH_IMM, options);
    request.wr.ud = {destination.route, destination.qp_num, destination.qkey};
    if (destination.route == nullptr) fail_unaddressed();
    detail::check_inline(request);
    before_post();
    post_unchecked(request);
  }
  /// With immediate data it consumes one of the peer's receives.
  void post_write(Slices local, const RemoteSlice& remote, const SendOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill(request, IBV_WR_RDMA_WRITE, local, options);
    detail::add_immediate(request, IBV_WR_RDMA_WRITE_WITH_IMM, options);
    detail::check_fits(local.size(), remote);
    request.wr.rdma = {remote.address, remote.rkey};
    post_connected(request);
  }
  void post_read(Slices local, const RemoteSlice& remote, const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill(request, IBV_WR_RDMA_READ, local, options);
    detail::check_fits(local.size(), remote);
    request.wr.rdma = {remote.address, remote.rkey};
    post_connected(request);
  }
  /// Atomics work on 8 aligned bytes, and put the value that they found into `previous`.
  void post_fetch_add(const Slice& previous, const RemoteSlice& remote, std::uint64_t addend,
                      const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill(request, IBV_WR_ATOMIC_FETCH_AND_ADD, previous, options);
    detail::check_fits(sizeof(std::uint64_t), remote);
    request.wr.atomic = {remote.address, addend, 0, remote.rkey};
    post_connected(request);
  }
  void post_compare_swap(const Slice& previous, const RemoteSlice& remote, std::uint64_t expected,
                         std::uint64_t desired, const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill(request, IBV_WR_ATOMIC_CMP_AND_SWP, previous, options);
    detail::check_fits(sizeof(std::uint64_t), remote);
    request.wr.atomic = {remote.address, expected, desired, remote.rkey};
    post_connected(request);
  }
  /// Sends a TCP payload as many frames. Add `SendFlags::ip_checksum` for their checksums.
  void post_tso(Slices payload, const Segmentation& segmentation, const PostOptions& options = {}) const {
    detail::check(segmentation);
    ibv_send_wr request;
    detail::fill(request, IBV_WR_TSO, payload, options);
    request.tso = {const_cast<std::byte*>(segmentation.header.data()),
                   static_cast<std::uint16_t>(segmentation.header.size()), segmentation.mss};
    post_connected(request);
  }
  /// A send that also withdraws the peer's key `rkey`.
  void post_send_with_invalidate(Slices local, std::uint32_t rkey, const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill(request, IBV_WR_SEND_WITH_INV, local, options);
    request.invalidate_rkey = rkey;
    post_connected(request);
  }
  /// Withdraws a key of this side.
  void post_invalidate(std::uint32_t rkey, const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill(request, IBV_WR_LOCAL_INV, {}, options);
    request.invalidate_rkey = rkey;
    post_connected(request);
  }
  /// Binds a window of either type under a new key. The result is good once the request has completed.
  RemoteSlice post_bind(const MemoryWindow& window, const WindowBinding& binding,
                        const PostOptions& options = {}) const;
  /// ibv_bind_mw, for a type 1 window. `region` is the handle of the region in `request`.
  void post_bind(const MemoryWindow& window, ibv_mw_bind request, const MemoryRegion& region) const;

  /// Posts a chain. If one request is refused, those before it stay posted, and the error names it.
  void post(const ibv_send_wr& first) const {
    const bool needs_care = !sends_.allows(native_);
    const bool is_datagram = needs_care && type() == QpType::ud;
    for (const ibv_send_wr* request = &first; request != nullptr; request = request->next) {
      if (is_datagram && request->wr.ud.ah == nullptr) fail_unaddressed();
      detail::check_inline(*request);
    }
    if (needs_care) before_post(first);
    post_unchecked(first);
  }
  void post(const ibv_recv_wr& first) const {
    if (!receives_.allows(native_)) [[unlikely]]
      before_post(first);
    ibv_recv_wr* refused;
    const int result = ibv_post_recv(native(), const_cast<ibv_recv_wr*>(&first), &refused);
    if (result != 0) fail(result, first, refused);
  }

  /// Throws EINVAL unless the QP was created with `operations`.
  [[nodiscard]] Batch batch() const {
    // An extended QP begins with the plain one.
    if (batches_.allows(native_)) [[likely]]
      return {static_cast<ibv_qp_ex*>(native_), nullptr};
    checked();
    ibv_qp_ex* const extended = native_ex();
    if (extended == nullptr) detail::throw_not_extended();
    return {extended, first_request_};
  }

  /// Groups that are still attached are detached when the QP is destroyed.
  void attach_multicast(const Gid& group, std::uint16_t lid = 0) const;
  void detach_multicast(const Gid& group, std::uint16_t lid = 0) const;

  /// Steers matching frames to this QP for as long as the result lives.
  [[nodiscard]] Flow create_flow(const FlowOptions& options) const;
  /// `attributes` is followed in memory by its specifications.
  [[nodiscard]] Flow create_flow(ibv_flow_attr& attributes, Parents parents = {}) const;

  /// For a QP in `rts`. The rate is in kbit/s, and 0 lifts the limit.
  void set_rate_limit(ibv_qp_rate_limit_attr limit) const;
  /// Enhanced connection establishment: vendor options. `set_ece` returns those that the device accepted.
  [[nodiscard]] ibv_ece query_ece() const;
  ibv_ece set_ece(ibv_ece options) const;
  /// Whether the bytes of one such request reach memory in order, so that the last can be polled.
  [[nodiscard]] bool writes_in_order(Opcode opcode, std::uint32_t flags = 0) const;
  /// What ibv_query_qp_data_in_order returns: 0 or 1, or with its RETURN_CAPS flag a mask, which may promise
  /// order only within each aligned 128 bytes.
  [[nodiscard]] int query_data_in_order(Opcode opcode, std::uint32_t flags = 0) const;

 private:
  /// Providers follow a datagram's address handle without looking at it.
  void post_connected(const ibv_send_wr& request) const {
    detail::check_inline(request);
    if (!sends_.allows(native_)) [[unlikely]] {
      if (type() == QpType::ud) fail_unaddressed();
      before_post(request);
    }
    post_unchecked(request);
  }
  void before_post() const {
    checked();
    if (posts_take_cq_lock_) detail::release_cq_lock_for_post();
  }
  template <typename Request>
  void before_post(const Request& first) const {
    before_post();
    if (detail::has_relocated_regions()) check_scatter(first);
  }
  /// Throws EINVAL if the provider would copy a small message to an iova.
  void check_scatter(const ibv_send_wr& first) const;
  void check_scatter(const ibv_recv_wr& first) const;
  void post_unchecked(const ibv_send_wr& first) const {
    ibv_send_wr* refused;
    const int result = ibv_post_send(native(), const_cast<ibv_send_wr*>(&first), &refused);
    if (result != 0) fail(result, first, refused);
  }

  [[noreturn, gnu::cold]] void fail(int result, const ibv_send_wr& first, const ibv_send_wr* refused) const;
  [[noreturn, gnu::cold]] void fail(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const;
  [[noreturn, gnu::cold]] void fail_unaddressed() const;

  /// Asks the provider about a QP that the library did not create.
  [[nodiscard]] ibv_qp_ex* find_extended() const noexcept;

  friend class RequestBuilder;

  ibv_qp_ex* extended_ = nullptr;
  std::atomic<bool>* first_request_ = nullptr;  ///< see `detail::has_room_for_first_request`
  bool posts_take_cq_lock_ = false;
  /// Not if posts take that lock, nor for sends that name a destination or an SRQ.
  detail::Shortcut receives_, sends_, batches_;
};

}  // namespace verbsmith
