// The Internet checksums of IPv4, TCP and UDP.
#pragma once

#include <cstddef>
#include <span>

#include "soft/ethernet/headers.hpp"

namespace verbsmith::soft {

/// For IBV_SEND_IP_CSUM: fills in the checksums of the IPv4 header and of TCP or UDP, whatever they held.
/// Leaves alone what the frame lacks, and a segment that is shorter than its IP header says.
void fill_checksums(std::span<std::byte> frame) noexcept;

/// The same, for a caller that has the frame's layout.
void fill_checksums(std::span<std::byte> frame, const FrameLayout& layout) noexcept;

/// For IBV_WC_IP_CSUM_OK: whether the frame is TCP or UDP over IPv4 with both checksums right. The flag is
/// defined for nothing else, IPv6 included.
bool checksums_good(std::span<const std::byte> frame) noexcept;

}  // namespace verbsmith::soft
