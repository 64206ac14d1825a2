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

/// What `QueuePair::query` returns.
/// Man: ibv_query_qp(3).
struct QpQuery {
  ibv_qp_attr attributes{};     ///< the state, and what `modify` sets
  ibv_qp_init_attr creation{};  ///< what the QP was created with
};

/// A QP, which `ProtectionDomain::create_qp` makes. Posting is inline and allocates nothing. The memory of a
/// request belongs to the device until its completion, or a later one of the same queue, has been polled.
/// Requests on the send queue need `rts`. One with `SendFlags::inline_data` throws EFAULT if its memory went
/// with its region, and one without a destination throws EINVAL on a UD or SRD QP. On mlx5, so does a
/// receive, read or atomic that libmlx5 would scatter to the wrong address, which can happen in a region with
/// an iova.
/// Threads: any, but one at a time in a thread domain.
/// Man: ibv_create_qp(3).
class QueuePair : public Handle<QueuePair, ibv_qp> {
 public:
  QueuePair() noexcept = default;
  explicit QueuePair(std::shared_ptr<detail::Resource> resource) noexcept;

  /// The QP number, by which peers and completions name it.
  [[nodiscard]] std::uint32_t number() const { return checked()->qp_num; }
  /// Its transport service.
  [[nodiscard]] QpType type() const { return static_cast<QpType>(checked()->qp_type); }
  /// Whether each request names its destination: it is a UD QP, or EFA's SRD.
  [[nodiscard]] bool sends_datagrams() const noexcept { return sends_datagrams_; }
  /// Asks the device, which moves a QP to `error` on its own.
  /// Man: ibv_query_qp(3).
  [[nodiscard]] QpState state() const;
  /// What the device granted, which may be more than was asked for.
  /// Man: ibv_query_qp(3).
  [[nodiscard]] QpCapacity capacity() const;
  /// The context that created it.
  [[nodiscard]] Context context() const;
  /// Its PD. Empty if it has none, as an XRC receive QP.
  [[nodiscard]] ProtectionDomain pd() const;
  /// The CQ of its send queue. Empty if it has none.
  [[nodiscard]] CompletionQueue send_cq() const;
  /// The CQ of its receives. Empty if it has none.
  [[nodiscard]] CompletionQueue recv_cq() const;
  /// The SRQ that it takes its receives from. Empty if it has none.
  [[nodiscard]] SharedReceiveQueue srq() const;
  /// For the ibv_wr_* calls. Null unless it is an extended QP.
  /// Man: ibv_wr_post(3).
  [[nodiscard]] ibv_qp_ex* native_ex() const noexcept {
    if (native_ == nullptr) return nullptr;
    return extended_ != nullptr ? extended_ : find_extended();
  }

  /// What the peer passes to `connect`, or to `create_address_handle`.
  /// Throws: ENODATA if the port has no GID, or the slot that `source` names is empty.
  /// Man: ibv_query_port(3), ibv_query_gid_ex(3).
  [[nodiscard]] QpAddress address(const Source& source = {}) const;
  /// Takes an RC, UC or XRC QP from `reset` or `init` until it is ready to talk to `peer`. If a step fails,
  /// the QP stays in the state that it had reached.
  /// Throws: EINVAL for a UD, SRD or raw packet QP, for one in another state, or for an option out of range.
  /// Threads: one at a time.
  /// Man: ibv_modify_qp(3).
  void connect(const QpAddress& peer, const ConnectOptions& options = {}) const;
  /// Takes a UD, SRD or raw packet QP from `reset` or `init` to `rts`.
  /// Throws: EINVAL for a QP of another type, or in another state.
  /// Threads: one at a time.
  /// Man: ibv_modify_qp(3).
  void activate(const ActivateOptions& options = {}) const;
  /// Makes one change of state or of attributes. `required_attributes` says what a transition needs, and an
  /// error names what is missing or not allowed.
  /// Man: ibv_modify_qp(3).
  void modify(const QpAttributes& attributes) const;
  void modify(const ibv_qp_attr& attributes, int mask) const;
  /// The attributes that `mask` names; the device may fill in more. By default: all that any device reports.
  /// Man: ibv_query_qp(3).
  [[nodiscard]] QpQuery query(int mask = (IBV_QP_DEST_QPN << 1) - 1) const;

  /// Posts one receive. The QP must be past `reset`, and have no SRQ. A datagram's buffer needs `grh_size`
  /// more bytes.
  /// Throws: PostError if the device refuses it, with ENOMEM for a full queue.
  /// Man: ibv_post_recv(3).
  void post_recv(Slices local, std::uint64_t id = 0) const { post(detail::receive_request(local, id)); }

  /// Posts a send on a connected or raw packet QP. A string or a container is sent inline, and so must fit
  /// `max_inline_data`.
  /// Throws: PostError if the device refuses it, with ENOMEM for a full queue.
  /// Man: ibv_post_send(3).
  void post_send(Slices local, const SendOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill_send(request, local, options);
    post_connected(request);
  }
  template <detail::Copyable Data>
  void post_send(Data&& data, const SendOptions& options = {}) const {
    post_send(detail::inline_slice(data), detail::inlined(options));
  }
  /// Posts a datagram, of at most the port's MTU, on a UD or SRD QP. A string or a container is sent inline.
  /// Throws: EINVAL if `destination` has no address handle. PostError if the device refuses it.
  /// Man: ibv_post_send(3).
  void post_send_to(Slices local, const Destination& destination, const SendOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill_send(request, local, options);
    address_datagram(request, destination);
    post_unchecked(request);
  }
  template <detail::Copyable Data>
  void post_send_to(Data&& data, const Destination& destination, const SendOptions& options = {}) const {
    post_send_to(detail::inline_slice(data), destination, detail::inlined(options));
  }
  /// Posts an RDMA write to the start of `remote`. With immediate data it consumes one of the peer's
  /// receives. A string or a container is written inline.
  /// Throws: ERANGE if `remote` is too short. PostError if the device refuses it.
  /// Man: ibv_post_send(3).
  void post_write(Slices local, const RemoteSlice& remote, const SendOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill_write(request, local, remote, options);
    post_connected(request);
  }
  template <detail::Copyable Data>
  void post_write(Data&& data, const RemoteSlice& remote, const SendOptions& options = {}) const {
    post_write(detail::inline_slice(data), remote, detail::inlined(options));
  }
  /// Posts an RDMA read that fills `local` from the start of `remote`, on an RC or XRC QP.
  /// Throws: ERANGE if `remote` is too short. PostError if the device refuses it.
  /// Man: ibv_post_send(3).
  void post_read(Slices local, const RemoteSlice& remote, const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill_read(request, local, remote, options);
    post_connected(request);
  }
  /// Posts an atomic addition to 8 aligned bytes at `remote`, on an RC or XRC QP. The 8 bytes of `previous`
  /// get the old value.
  /// Throws: ERANGE if `remote` is too short. PostError if the device refuses it.
  /// Man: ibv_post_send(3).
  void post_fetch_add(const Slice& previous, const RemoteSlice& remote, std::uint64_t addend,
                      const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill_atomic(request, IBV_WR_ATOMIC_FETCH_AND_ADD, previous, remote, addend, 0, options);
    post_connected(request);
  }
  /// Posts an atomic compare-and-swap of 8 aligned bytes at `remote`, on an RC or XRC QP. The 8 bytes of
  /// `previous` get the old value.
  /// Throws: ERANGE if `remote` is too short. PostError if the device refuses it.
  /// Man: ibv_post_send(3).
  void post_compare_swap(const Slice& previous, const RemoteSlice& remote, std::uint64_t expected,
                         std::uint64_t desired, const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill_atomic(request, IBV_WR_ATOMIC_CMP_AND_SWP, previous, remote, expected, desired, options);
    post_connected(request);
  }
  /// Sends a TCP payload as many frames. Add `SendFlags::ip_checksum` for their checksums. The QP needs a
  /// `max_tso_header`.
  /// Throws: EINVAL for an MSS of 0 or a header over 65535 bytes. PostError if the device refuses it.
  /// Man: ibv_post_send(3).
  void post_tso(Slices payload, const Segmentation& segmentation, const PostOptions& options = {}) const {
    detail::check(segmentation);
    ibv_send_wr request;
    detail::fill(request, IBV_WR_TSO, payload, options);
    request.tso = {const_cast<std::byte*>(segmentation.header.data()),
                   static_cast<std::uint16_t>(segmentation.header.size()), segmentation.mss};
    post_connected(request);
  }
  /// Posts a send that also invalidates the peer's key `rkey`.
  /// Throws: PostError if the device refuses it.
  /// Man: ibv_post_send(3).
  void post_send_with_invalidate(Slices local, std::uint32_t rkey, const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill(request, IBV_WR_SEND_WITH_INV, local, options);
    request.invalidate_rkey = rkey;
    post_connected(request);
  }
  /// Posts a local invalidation of `rkey`, such as that of a type 2 window.
  /// Throws: PostError if the device refuses it.
  /// Man: ibv_post_send(3).
  void post_invalidate(std::uint32_t rkey, const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill(request, IBV_WR_LOCAL_INV, {}, options);
    request.invalidate_rkey = rkey;
    post_connected(request);
  }
  /// Binds a window of either type under a new key. The result is good once the request has completed.
  /// Throws: ERANGE if the binding exceeds its region. PostError if the device refuses to bind a type 2
  /// window.
  /// Threads: as for a post, while no other uses the window.
  /// Man: ibv_bind_mw(3), ibv_post_send(3).
  RemoteSlice post_bind(const MemoryWindow& window, const WindowBinding& binding,
                        const PostOptions& options = {}) const;
  /// Binds a type 1 window from rdma-core's struct. `region` is the handle of the region in `request`.
  /// Threads: as for a post, while no other uses the window.
  /// Man: ibv_bind_mw(3).
  void post_bind(const MemoryWindow& window, ibv_mw_bind request, const MemoryRegion& region) const;

  /// Posts a chain to the send queue. If one request is refused, those before it stay posted.
  /// Throws: PostError, with the position of that request.
  /// Man: ibv_post_send(3).
  void post(const ibv_send_wr& first) const {
    check_chain(first);
    post_unchecked(first);
  }
  /// Posts a chain of receives. If one is refused, those before it stay posted.
  /// Throws: PostError, with the position of that request.
  /// Man: ibv_post_recv(3).
  void post(const ibv_recv_wr& first) const {
    ibv_recv_wr* refused;
    const int result = hand_over(first, refused);
    if (result != 0) fail(result, first, refused);
  }

  /// Like `post_recv`, but returns false if the queue is full.
  /// Throws: PostError if the device refuses it for another reason.
  /// Man: ibv_post_recv(3).
  [[nodiscard]] bool try_post_recv(Slices local, std::uint64_t id = 0) const {
    return try_post(detail::receive_request(local, id)).all;
  }
  /// Like `post_send`, but returns false if the send queue is full.
  /// Throws: PostError if the device refuses it for another reason.
  /// Man: ibv_post_send(3).
  [[nodiscard]] bool try_post_send(Slices local, const SendOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill_send(request, local, options);
    return try_connected(request);
  }
  template <detail::Copyable Data>
  [[nodiscard]] bool try_post_send(Data&& data, const SendOptions& options = {}) const {
    return try_post_send(detail::inline_slice(data), detail::inlined(options));
  }
  /// Like `post_send_to`, but returns false if the send queue is full.
  /// Throws: EINVAL if `destination` has no address handle. PostError if the device refuses it for another
  /// reason.
  /// Man: ibv_post_send(3).
  [[nodiscard]] bool try_post_send_to(Slices local, const Destination& destination,
                                      const SendOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill_send(request, local, options);
    address_datagram(request, destination);
    return try_unchecked(request).all;
  }
  template <detail::Copyable Data>
  [[nodiscard]] bool try_post_send_to(Data&& data, const Destination& destination,
                                      const SendOptions& options = {}) const {
    return try_post_send_to(detail::inline_slice(data), destination, detail::inlined(options));
  }
  /// Like `post_write`, but returns false if the send queue is full.
  /// Throws: ERANGE if `remote` is too short. PostError if the device refuses it for another reason.
  /// Man: ibv_post_send(3).
  [[nodiscard]] bool try_post_write(Slices local, const RemoteSlice& remote,
                                    const SendOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill_write(request, local, remote, options);
    return try_connected(request);
  }
  template <detail::Copyable Data>
  [[nodiscard]] bool try_post_write(Data&& data, const RemoteSlice& remote,
                                    const SendOptions& options = {}) const {
    return try_post_write(detail::inline_slice(data), remote, detail::inlined(options));
  }
  /// Like `post_read`, but returns false if the send queue is full.
  /// Throws: ERANGE if `remote` is too short. PostError if the device refuses it for another reason.
  /// Man: ibv_post_send(3).
  [[nodiscard]] bool try_post_read(Slices local, const RemoteSlice& remote,
                                   const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill_read(request, local, remote, options);
    return try_connected(request);
  }
  /// Like `post_fetch_add`, but returns false if the send queue is full.
  /// Throws: ERANGE if `remote` is too short. PostError if the device refuses it for another reason.
  /// Man: ibv_post_send(3).
  [[nodiscard]] bool try_post_fetch_add(const Slice& previous, const RemoteSlice& remote,
                                        std::uint64_t addend, const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill_atomic(request, IBV_WR_ATOMIC_FETCH_AND_ADD, previous, remote, addend, 0, options);
    return try_connected(request);
  }
  /// Like `post_compare_swap`, but returns false if the send queue is full.
  /// Throws: ERANGE if `remote` is too short. PostError if the device refuses it for another reason.
  /// Man: ibv_post_send(3).
  [[nodiscard]] bool try_post_compare_swap(const Slice& previous, const RemoteSlice& remote,
                                           std::uint64_t expected, std::uint64_t desired,
                                           const PostOptions& options = {}) const {
    ibv_send_wr request;
    detail::fill_atomic(request, IBV_WR_ATOMIC_CMP_AND_SWP, previous, remote, expected, desired, options);
    return try_connected(request);
  }
  /// Posts as many of a chain as the send queue has room for.
  /// Throws: PostError if the device refuses one for another reason.
  /// Man: ibv_post_send(3).
  Posted try_post(const ibv_send_wr& first) const {
    check_chain(first);
    return try_unchecked(first);
  }
  /// Posts as many of a chain of receives as the queue has room for.
  /// Throws: PostError if the device refuses one for another reason.
  /// Man: ibv_post_recv(3).
  Posted try_post(const ibv_recv_wr& first) const {
    ibv_recv_wr* refused;
    const int result = hand_over(first, refused);
    return result == 0 ? detail::all_of_chain(first) : stop_if_full(result, first, refused);
  }

  /// Opens a batch. Until that is submitted or dropped, this thread must post no other send to the QP. On a
  /// QP that was created without `operations`, the requests are gathered and posted as one chain.
  /// Man: ibv_wr_post(3).
  [[nodiscard]] Batch batch() const {
    // An extended QP begins with the plain one.
    if (batches_.allows(native_)) [[likely]]
      return {static_cast<ibv_qp_ex*>(native_), batch_state_};
    checked();
    const detail::BatchTarget target = batch_target();
    return {target.qp, target.state};
  }

  /// Has a UD or raw packet QP receive a multicast group's traffic. It does not join the group in the fabric,
  /// as `CmId::join_multicast` does. Groups that are still attached are detached when the QP is destroyed.
  /// Man: ibv_attach_mcast(3).
  void attach_multicast(const Gid& group, std::uint16_t lid = 0) const;
  /// Undoes `attach_multicast` with the same arguments.
  /// Man: ibv_detach_mcast(3).
  void detach_multicast(const Gid& group, std::uint16_t lid = 0) const;

  /// Steers matching frames to this QP for as long as the result lives.
  /// Throws: EINVAL for more than 255 specs, or one of an impossible size. EBADF for a CountAction without
  /// counters.
  /// Man: ibv_create_flow(3).
  [[nodiscard]] Flow create_flow(const FlowOptions& options) const;
  /// A flow rule from rdma-core's struct, which is followed in memory by its specifications.
  /// Man: ibv_create_flow(3).
  [[nodiscard]] Flow create_flow(ibv_flow_attr& attributes, Parents parents = {}) const;

  /// Paces the sends of a QP in `rts`. The rate is in kbit/s, and 0 lifts the limit.
  /// Man: ibv_modify_qp_rate_limit(3).
  void set_rate_limit(ibv_qp_rate_limit_attr limit) const;
  /// The QP's vendor options for enhanced connection establishment (ECE).
  /// Man: ibv_query_ece(3).
  [[nodiscard]] ibv_ece query_ece() const;
  /// Asks for ECE options before the QP is connected, and returns those that the device accepted.
  /// Man: ibv_set_ece(3).
  ibv_ece set_ece(ibv_ece options) const;
  /// Whether the bytes of one such request reach memory in order, so that the last can be polled.
  /// Man: ibv_query_qp_data_in_order(3).
  [[nodiscard]] bool writes_in_order(Opcode opcode, std::uint32_t flags = 0) const;
  /// What ibv_query_qp_data_in_order returns: 0 or 1, or with its RETURN_CAPS flag a mask, which may promise
  /// order only within each aligned 128 bytes.
  /// Man: ibv_query_qp_data_in_order(3).
  [[nodiscard]] int query_data_in_order(Opcode opcode, std::uint32_t flags = 0) const;

 protected:
  [[noreturn, gnu::cold]] void fail(int result, const ibv_send_wr& first, const ibv_send_wr* refused) const;
  /// Throws EINVAL if the provider would copy a small message to an iova.
  void check_scatter(const ibv_send_wr& first) const;

 private:
  void post_connected(const ibv_send_wr& request) const {
    check_connected(request);
    post_unchecked(request);
  }
  [[nodiscard]] bool try_connected(const ibv_send_wr& request) const {
    check_connected(request);
    return try_unchecked(request).all;
  }
  /// Providers follow a datagram's address handle without looking at it.
  void check_connected(const ibv_send_wr& request) const {
    detail::check_inline(request);
    if (!sends_.allows(native_)) [[unlikely]] {
      if (sends_datagrams_) fail_unaddressed();
      before_post(request);
    }
  }
  void address_datagram(ibv_send_wr& request, const Destination& destination) const {
    request.wr.ud = {destination.route, destination.qp_num, destination.qkey};
    if (destination.route == nullptr) fail_unaddressed();
    detail::check_inline(request);
    before_post();
  }
  void check_chain(const ibv_send_wr& first) const {
    const bool needs_care = !sends_.allows(native_);
    const bool is_datagram = needs_care && sends_datagrams_;
    for (const ibv_send_wr* request = &first; request != nullptr; request = request->next) {
      if (is_datagram && request->wr.ud.ah == nullptr) fail_unaddressed();
      detail::check_inline(*request);
    }
    if (needs_care) before_post(first);
  }
  template <typename Request = ibv_send_wr>
  void before_post() const {
    checked();
    if (!posts_take_cq_lock_) return;
    if (takes_only_batches_) std::same_as<Request, ibv_recv_wr> ? fail_receive() : fail_unaddressed();
    detail::release_cq_lock_for_post();
  }
  template <typename Request>
  void before_post(const Request& first) const {
    before_post<Request>();
    if (detail::has_relocated_regions()) check_scatter(first);
  }
  void check_scatter(const ibv_recv_wr& first) const;
  void post_unchecked(const ibv_send_wr& first) const {
    ibv_send_wr* refused;
    const int result = ibv_post_send(posted_to_, const_cast<ibv_send_wr*>(&first), &refused);
    if (result != 0) fail(result, first, refused);
  }

  Posted try_unchecked(const ibv_send_wr& first) const {
    ibv_send_wr* refused;
    const int result = ibv_post_send(posted_to_, const_cast<ibv_send_wr*>(&first), &refused);
    return result == 0 ? detail::all_of_chain(first) : stop_if_full(result, first, refused);
  }
  int hand_over(const ibv_recv_wr& first, ibv_recv_wr*& refused) const {
    if (!receives_.allows(native_)) [[unlikely]]
      before_post(first);
    return ibv_post_recv(posted_to_, const_cast<ibv_recv_wr*>(&first), &refused);
  }

  /// Throws unless the queue was merely full.
  Posted stop_if_full(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const;
  Posted stop_if_full(int result, const ibv_send_wr& first, const ibv_send_wr* refused) const;
  [[noreturn, gnu::cold]] void fail(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const;
  [[noreturn, gnu::cold]] void fail_unaddressed() const;
  [[noreturn, gnu::cold]] void fail_receive() const;  ///< on a DC initiator

  /// The extended QP, or else a recorder of requests.
  [[nodiscard]] detail::BatchTarget batch_target() const;
  /// Asks the provider about a QP that the library did not create.
  [[nodiscard]] ibv_qp_ex* find_extended() const noexcept;

  friend class RequestBuilder;

  ibv_qp* posted_to_ = nullptr;  ///< `native()`, or its stand-in on mlx5's direct data path
  ibv_qp_ex* extended_ = nullptr;
  detail::BatchState* batch_state_ = nullptr;
  bool posts_take_cq_lock_ = false;
  bool sends_datagrams_ = false;
  bool takes_only_batches_ = false;  ///< libmlx5 would post a request that names no DC target
  /// Not if posts take that lock, nor for sends that name a destination or an SRQ.
  detail::Shortcut receives_, sends_;
  detail::Shortcut batches_;  ///< it is known to be an extended QP
};

}  // namespace verbsmith
