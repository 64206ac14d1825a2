// Strict mode's rule for the fields of an extended CQ.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace verbsmith::soft {

/// Replaces the readers of the fields that `wc_flags` lacks by ones that report their call, and give 0.
void report_unrequested_fields(ibv_cq_ex& cq, std::uint64_t wc_flags) noexcept;
/// The same for the readers that a card's provider has left null.
void report_unrequested_fields(ibv_cq_ex& cq) noexcept;

}  // namespace verbsmith::soft
