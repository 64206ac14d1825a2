// A full queue is an everyday answer to a post, so it is given without the cost of throwing a Refusal.
#pragma once

#include <cstdint>

namespace verbsmith::soft {

/// These record and log the failure of `call`, and return ENOMEM.
[[gnu::cold]] int report_full_send_queue(const char* call, std::uint32_t depth) noexcept;
[[gnu::cold]] int report_full_receive_queue(const char* call, std::uint32_t depth) noexcept;

}  // namespace verbsmith::soft
