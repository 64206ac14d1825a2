// EFA's rules for modifying a QP. SRD has the states and attributes of UD, and a count of RNR retries.
#pragma once

#include "card/card.hpp"

namespace verbsmith::card::efa {

/// Throws a Refusal, and has then changed nothing.
void modify_efa_qp(Qp& qp, const ibv_qp_attr& wanted, int mask);

/// Without the attributes that only the engine uses.
ibv_qp_attr query_efa_qp(const Qp& qp) noexcept;

}  // namespace verbsmith::card::efa
