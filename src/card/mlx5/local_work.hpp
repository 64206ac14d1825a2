// The entries that send nothing: NOP, UMR and the DMA copy.
#pragma once

#include "card/mlx5/wqe.hpp"
#include "soft/engine/queue_pair.hpp"

namespace verbsmith::card::mlx5 {

/// The process's other traffic waits while the card copies.
inline constexpr std::uint32_t longest_copy = 1 << 24;

/// Throws a BadEntry.
void execute_local(const Qp& qp, Wqe& wqe);

}  // namespace verbsmith::card::mlx5
