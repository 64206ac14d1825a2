// The SRQ of the direct data path, from which DC targets take their receives.
// Man: mlx5dv_init_obj(3), ibv_post_srq_recv(3).
#pragma once

#include "verbsmith/mlx5/direct/completion_queue.hpp"
#include "verbsmith/shared_receive_queue.hpp"

namespace verbsmith::mlx5 {

/// An SRQ whose entries the library writes itself, which `create_direct_srq` makes.
/// Threads: as for its DirectCq.
class DirectSrq : public SharedReceiveQueue {
 public:
  DirectSrq() noexcept = default;
  /// Another handle of one, such as a QP's `srq()`.
  /// Throws: EINVAL unless `create_direct_srq` made it. EBADF if it is empty.
  explicit DirectSrq(SharedReceiveQueue srq);

  /// Posts one receive, for whichever QP or DC target gets the next message.
  /// Throws: PostError, with ENOMEM for a full queue. EBADF if the handle is empty.
  [[gnu::always_inline]] void post_recv(Slices local, std::uint64_t id = 0) const {
    checked();
    if (!ring_->admits(local) || detail::has_relocated_regions()) [[unlikely]]
      return post_with_checks(local, id);
    ring_->write<true>(local, id);
    ring_->ring();
  }

 private:
  [[gnu::cold]] void post_with_checks(Slices local, std::uint64_t id) const;

  detail::direct::ReceiveRing* ring_ = nullptr;
};

/// Creates an SRQ for RC QPs and DC targets whose receives complete in `cq`.
/// Throws: EINVAL if `cq` has no room for `max_wr` more entries, or the options ask for XRC or tag matching.
/// EBADF if `pd` or `cq` is empty, or the driver's errno if it refuses.
/// Threads: any.
[[nodiscard]] DirectSrq create_direct_srq(const ProtectionDomain& pd, const DirectCq& cq,
                                          const SrqOptions& options = {});

}  // namespace verbsmith::mlx5
