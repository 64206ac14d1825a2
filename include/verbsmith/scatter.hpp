// Whether mlx5 delivers a small message within its CQ entry.
#pragma once

namespace verbsmith {

/// Has the card itself write small messages to memory, for each QP that this process creates from now on.
/// Otherwise libmlx5 copies them out of the CQ entry at the poll, which is a little faster, but crashes if
/// the memory has been freed by then. It is for bindings, whose users may close anything at any time. A QP
/// still scatters if it asks for that, or if MLX5_SCATTER_TO_CQE is 1. Other providers are not affected.
/// Threads: any.
/// Man: mlx5dv_create_qp(3).
void avoid_scatter_to_cq() noexcept;

}  // namespace verbsmith
