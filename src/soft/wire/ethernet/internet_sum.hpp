// The one's complement sum behind the checksums of IP, TCP and UDP (RFC 1071).
#pragma once

#include <endian.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace verbsmith::soft {

/// Parts may be added in any order, but each must start at an even offset of what is summed.
class InternetSum {
 public:
  InternetSum& add(std::span<const std::byte> bytes) noexcept;

  /// Also copies the bytes, which costs next to nothing once they are loaded. They must not overlap `to`.
  InternetSum& add_and_copy(std::span<const std::byte> bytes, std::byte* to) noexcept;

  /// Adds a field of 16 or 32 bits, given in host byte order.
  InternetSum& add(std::uint32_t field) noexcept {
    total_ += htobe32(field);
    return *this;
  }

  /// In host byte order. It is 0 for data that already holds its right checksum.
  [[nodiscard]] std::uint16_t checksum() const noexcept {
    std::uint64_t folded = (total_ & 0xffffffffU) + (total_ >> 32U);
    for (int round = 0; round < 3; ++round) folded = (folded & 0xffffU) + (folded >> 16U);
    return be16toh(static_cast<std::uint16_t>(~folded));
  }

 private:
  /// The sum comes out the same in any byte order and word size, so this one is of native 32-bit words,
  /// with the carries left in the upper half.
  std::uint64_t total_ = 0;
};

}  // namespace verbsmith::soft
