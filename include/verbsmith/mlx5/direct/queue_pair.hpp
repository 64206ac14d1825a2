// The QP of the direct data path, and its batches.
// Man: mlx5dv_init_obj(3), ibv_post_send(3).
#pragma once

#include "verbsmith/mlx5/direct/receive_ring.hpp"
#include "verbsmith/mlx5/direct/requests.hpp"

namespace verbsmith::mlx5 {

class DirectBatch;

/// A handle of an RC QP or a DC initiator whose send CQ is a DirectCq. Its posts write the queue entries
/// inline. The calls that it inherits, such as `post` of a chain, reach the same queues. Windows, local
/// invalidations and mlx5's own requests need another QP.
/// Threads: as for its DirectCq.
class DirectQp : public QueuePair, public DirectRequests<DirectQp> {
 public:
  DirectQp() noexcept = default;
  /// Any number of handles may be made of one QP, at any time.
  /// Throws: EINVAL unless the QP has a send queue that completes in a DirectCq. EBADF if it is empty.
  explicit DirectQp(QueuePair qp);

  using DirectRequests::post_compare_swap, DirectRequests::post_fetch_add, DirectRequests::post_read,
      DirectRequests::post_send, DirectRequests::post_write;

  /// Posts one receive. The QP must be past `reset`, and have no SRQ.
  /// Throws: PostError, with ENOMEM for a full queue. EBADF if the handle is empty.
  /// Man: ibv_post_recv(3).
  [[gnu::always_inline]] void post_recv(Slices local, std::uint64_t id = 0) const {
    checked();
    if (!receives_->admits(local) || detail::has_relocated_regions()) [[unlikely]]
      return post_with_checks(local, id);
    receives_->write<false>(local, id);
    receives_->ring();
  }

  /// Opens a batch, whose requests share one doorbell. Until it is submitted or dropped, post no other send
  /// to the QP: that would submit the batch's requests so far.
  /// Throws: EBADF if the handle is empty.
  [[nodiscard]] DirectBatch batch() const&;
  void batch() const&& = delete;

  /// Posts a chain to a DC initiator, with one target for each request. If one is refused, those before it
  /// stay posted.
  /// Throws: PostError, with the position of that request. EINVAL for too few targets, or one that is not
  /// valid.
  /// Threads: as for the calls of the base class.
  void post_to(const ibv_send_wr& first, std::span<const DcDestination> targets) const;

 private:
  friend class DirectRequests<DirectQp>;
  friend class DirectBatch;

  [[gnu::always_inline]] void write(const detail::direct::Request& request) const {
    checked();
    if (!sends_->has_room() || !sends_->fits(request) ||
        (request.has_answer() && detail::has_relocated_regions())) [[unlikely]]
      admit(request.opcode, request.id, request.flags, request.local, request.target);
    sends_->write(request);
  }
  [[gnu::always_inline]] void add(const detail::direct::Request& request) const {
    write(request);
    sends_->ring();
  }

  /// Throws, unless the request turns out to be good. It takes no Request, which would then have to be built.
  [[gnu::cold]] void admit(ibv_wr_opcode opcode, std::uint64_t id, unsigned flags, Slices local,
                           const detail::direct::Address* target) const;
  [[gnu::cold]] void post_with_checks(Slices local, std::uint64_t id) const;
  /// Drops a batch's requests once this handle is closed, since another handle's next post would send them.
  [[gnu::cold]] void drop_after_close() const noexcept;

  detail::direct::SendRing* sends_ = nullptr;
  detail::direct::ReceiveRing* receives_ = nullptr;
  std::weak_ptr<detail::Resource> owner_of_rings_;  ///< `close` leaves it, and the two pointers, as they are
};

/// Requests that the card learns of together, at `submit()`. One that is dropped posts nothing. A request
/// that is refused leaves the earlier ones in the batch. The DirectQp that made it must outlive it, and
/// meanwhile may be closed, but neither moved from nor assigned to.
///
///     auto batch = qp.batch();
///     batch.post_write(block, remote, {.flags = SendFlags::none});
///     batch.post_send(notice, {.id = 7});
///     batch.submit();
///
/// Threads: as for the QP's DirectCq.
class DirectBatch : public DirectRequests<DirectBatch> {
 public:
  DirectBatch(const DirectBatch&) = delete;
  DirectBatch& operator=(const DirectBatch&) = delete;
  ~DirectBatch() {
    if (qp_) [[likely]] {
      qp_.sends_->written = qp_.sends_->rung;
    } else {
      qp_.drop_after_close();
    }
  }

  /// Rings the doorbell for the requests that were added since the last `submit`, if there are any.
  /// Throws: EBADF if the QP's handle has been closed.
  [[gnu::always_inline]] void submit() const {
    qp_.checked();
    if (qp_.sends_->written.requests != qp_.sends_->rung.requests) qp_.sends_->ring();
  }

 private:
  friend class DirectRequests<DirectBatch>;
  friend class DirectQp;
  explicit DirectBatch(const DirectQp& qp) noexcept : qp_(qp) {}

  [[gnu::always_inline]] void add(const detail::direct::Request& request) const { qp_.write(request); }

  const DirectQp& qp_;
};

/// Opens a batch.
/// Throws: EBADF if the handle is empty.
/// Threads: as for the QP's DirectCq.
inline DirectBatch DirectQp::batch() const& {
  checked();
  return DirectBatch(*this);
}

}  // namespace verbsmith::mlx5
