// The Internet checksums of IPv4, TCP and UDP.
#pragma once

#include <cstddef>
#include <span>

#include "soft/wire/ethernet/headers.hpp"
#include "soft/wire/ethernet/internet_sum.hpp"

namespace verbsmith::soft {

/// For IBV_SEND_IP_CSUM: fills in the checksums of the IPv4 header and of TCP or UDP, whatever they held.
/// Leaves alone what the frame lacks, and a segment that is shorter than its IP header says.
/// Returns what `checksums_good` would now say.
bool fill_checksums(std::span<std::byte> frame) noexcept;

/// What the IP header adds to a TCP or UDP checksum, but for the segment's length.
InternetSum pseudo_header_sum(std::span<const std::byte> frame, const FrameLayout& layout) noexcept;

/// For IBV_WC_IP_CSUM_OK: whether the frame is TCP or UDP over IPv4 with both checksums right. The flag is
/// defined for nothing else, IPv6 included.
bool checksums_good(std::span<const std::byte> frame) noexcept;

}  // namespace verbsmith::soft
