// Big-endian fields at any alignment, and where the headers keep the fields that the device touches.
#pragma once

#include <cstddef>
#include <cstdint>

namespace verbsmith::soft::wire {

inline std::uint8_t load8(const std::byte* at) noexcept { return std::to_integer<std::uint8_t>(*at); }
inline std::uint16_t load16(const std::byte* at) noexcept { return load8(at) << 8U | load8(at + 1); }
inline std::uint32_t load32(const std::byte* at) noexcept {
  return std::uint32_t{load16(at)} << 16U | load16(at + 2);
}

inline void store16(std::byte* at, std::uint16_t value) noexcept {
  at[0] = static_cast<std::byte>(value >> 8U);
  at[1] = static_cast<std::byte>(value);
}

inline void store32(std::byte* at, std::uint32_t value) noexcept {
  store16(at, value >> 16U);
  store16(at + 2, value);
}

namespace ipv4 {
constexpr std::size_t tos = 1, length = 2, id = 4, fragment = 6, ttl = 8, protocol = 9, checksum = 10,
                      source = 12, destination = 16;
constexpr std::size_t minimum_size = 20;
}  // namespace ipv4

namespace ipv6 {
constexpr std::size_t length = 4, next_header = 6, hop_limit = 7, source = 8, destination = 24;
constexpr std::size_t size = 40;
}  // namespace ipv6

namespace tcp {
constexpr std::size_t sequence = 4, data_offset = 12, flags = 13, checksum = 16;
constexpr std::size_t minimum_size = 20;
constexpr std::byte fin{0x01}, psh{0x08}, cwr{0x80};
}  // namespace tcp

namespace udp {
constexpr std::size_t length = 4, checksum = 6;
constexpr std::size_t size = 8;
}  // namespace udp

}  // namespace verbsmith::soft::wire
