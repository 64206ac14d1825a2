// The transitions that the kernel allows a DCI and a DCT, which the verbs specification does not have.
#pragma once

#include "card/card.hpp"
#include "soft/engine/queue_pair.hpp"

namespace verbsmith::card::mlx5 {

/// Throws a Refusal.
void check_dc_transition(const Qp& qp, const ibv_qp_attr& wanted, int mask);

}  // namespace verbsmith::card::mlx5
