// The rings, doorbells and numbers behind the library's objects, for programs that drive the card themselves.
// The pointers are good while the object lives, and the results keep nothing alive.
// Throws: EOPNOTSUPP for a device that is not mlx5, or EBADF if the handle is empty.
// Threads: any.
// Man: mlx5dv_init_obj(3).
#pragma once

#include <cstdint>

#include "verbsmith/mlx5/device.hpp"

namespace verbsmith::mlx5 {

/// Every optional part of an `mlx5dv_qp`.
inline constexpr std::uint64_t all_qp_parts =
    MLX5DV_QP_MASK_UAR_MMAP_OFFSET | MLX5DV_QP_MASK_RAW_QP_HANDLES | MLX5DV_QP_MASK_RAW_QP_TIR_ADDR;

/// A QP's rings, doorbell record and BlueFlame register. The result's `comp_mask` says which `parts` it has.
/// Throws: EINVAL for a DC target, an RSS QP or an opened XRC QP, which have none. EOPNOTSUPP for a device
/// that is not mlx5.
[[nodiscard]] mlx5dv_qp expose(const QueuePair& qp, std::uint64_t parts = all_qp_parts);
/// A CQ's ring and doorbell record. From now on libmlx5 leaves in it the entries of a QP that is reset or
/// destroyed.
[[nodiscard]] mlx5dv_cq expose(const CompletionQueue& cq);
/// An SRQ's ring, and with MLX5DV_SRQ_MASK_SRQN its number.
[[nodiscard]] mlx5dv_srq expose(const SharedReceiveQueue& srq, std::uint64_t parts = MLX5DV_SRQ_MASK_SRQN);
/// A work queue's ring.
[[nodiscard]] mlx5dv_rwq expose(const WorkQueue& queue);
/// Where device memory is mapped, and its address on the card.
[[nodiscard]] mlx5dv_dm expose(const DeviceMemory& memory);
/// The address vector that a queue entry holds.
[[nodiscard]] mlx5dv_ah expose(const AddressHandle& route);
/// The number by which DevX commands name a PD.
[[nodiscard]] mlx5dv_pd expose(const ProtectionDomain& pd);

}  // namespace verbsmith::mlx5
