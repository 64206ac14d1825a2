// Builds frames byte by byte. It shares no code with the device, so that it can judge it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

namespace verbsmith::frames {

using Bytes = std::vector<std::byte>;

constexpr std::uint8_t tcp = 6, udp = 17;
constexpr std::uint8_t fin = 0x01, psh = 0x08, ack = 0x10, cwr = 0x80;

struct Shape {
  std::uint64_t destination_mac = 0x020000000002;
  std::vector<std::uint16_t> vlans{};
  bool ipv6 = false;
  unsigned ip_options = 0;  ///< In units of 8 bytes.
  std::uint16_t id = 7;
  std::uint32_t source_ip = 0xc0000201;  ///< With IPv6, the last four bytes.
  std::uint32_t destination_ip = 0xc0000202;
  std::uint8_t protocol = tcp;
  std::uint16_t source_port = 1234;
  std::uint16_t destination_port = 5678;
  std::uint32_t sequence = 1000;
  std::uint8_t flags = ack;
  unsigned tcp_options = 0;  ///< In units of 4 bytes.
};

inline void put(Bytes& bytes, std::uint64_t value, unsigned size) {
  while (size-- > 0) bytes.push_back(static_cast<std::byte>(value >> (8 * size)));
}

inline void append(Bytes& bytes, std::span<const std::byte> more) {
  bytes.insert(bytes.end(), more.begin(), more.end());
}

inline void store_checksum(Bytes& bytes, std::size_t at, const Bytes& covered, bool avoid_zero = false) {
  std::uint32_t sum = 0;
  for (std::size_t index = 0; index < covered.size(); ++index) {
    sum += std::to_integer<unsigned>(covered[index]) << (index % 2 == 0 ? 8 : 0);
    if (sum > 0xffff) sum -= 0xffff;
  }
  if (avoid_zero && sum == 0xffff) sum = 0;
  bytes[at] = static_cast<std::byte>(~sum >> 8U);
  bytes[at + 1] = static_cast<std::byte>(~sum);
}

inline Bytes addresses(const Shape& shape) {
  Bytes bytes;
  for (const std::uint32_t address : {shape.source_ip, shape.destination_ip}) {
    if (shape.ipv6) {
      put(bytes, 0x20010db8, 4);
      put(bytes, 0, 8);
    }
    put(bytes, address, 4);
  }
  return bytes;
}

inline Bytes segment(const Shape& shape, std::span<const std::byte> payload, bool checksums) {
  Bytes bytes;
  put(bytes, shape.source_port, 2);
  put(bytes, shape.destination_port, 2);
  if (shape.protocol == udp) {
    put(bytes, (8 + payload.size()) << 16U, 4);
  } else {
    put(bytes, std::uint64_t{shape.sequence} << 32U | 1, 8);
    put(bytes, (5 + shape.tcp_options) << 12U | shape.flags, 2);
    put(bytes, 0xffff00000000, 6);
    bytes.resize(bytes.size() + 4 * shape.tcp_options, std::byte{1});
  }
  append(bytes, payload);
  if (!checksums) return bytes;
  Bytes covered = addresses(shape);
  put(covered, shape.protocol << 16U | bytes.size(), 4);
  append(covered, bytes);
  store_checksum(bytes, shape.protocol == udp ? 6 : 16, covered, shape.protocol == udp);
  return bytes;
}

inline Bytes ip_header(const Shape& shape, std::size_t segment_size, bool checksums) {
  const std::size_t options = 8 * shape.ip_options;
  Bytes bytes;
  if (shape.ipv6) {
    constexpr std::uint8_t destination_options = 60;
    put(bytes, 0x62812345, 4);
    put(bytes, options + segment_size, 2);
    put(bytes, (options != 0 ? destination_options : shape.protocol) << 8U | 64, 2);
    append(bytes, addresses(shape));
    if (options != 0) put(bytes, shape.protocol << 8U | (shape.ip_options - 1), 2);
    bytes.resize(40 + options);
    return bytes;
  }
  put(bytes, (0x45 + options / 4) << 8U | 0x28, 2);
  put(bytes, 20 + options + segment_size, 2);
  put(bytes, shape.id, 2);
  put(bytes, 0x400040, 3);
  put(bytes, shape.protocol << 16U, 3);
  append(bytes, addresses(shape));
  bytes.resize(20 + options, std::byte{1});
  if (checksums) store_checksum(bytes, 10, bytes);
  return bytes;
}

/// With no payload, this is a TSO header.
inline Bytes frame(const Shape& shape, std::span<const std::byte> payload = {}, bool checksums = false) {
  Bytes bytes;
  put(bytes, shape.destination_mac, 6);
  put(bytes, 0x020000000001, 6);
  for (const std::uint16_t tag : shape.vlans) put(bytes, 0x81000000 | tag, 4);
  put(bytes, shape.ipv6 ? 0x86dd : 0x0800, 2);
  const Bytes rest = segment(shape, payload, checksums);
  append(bytes, ip_header(shape, rest.size(), checksums));
  append(bytes, rest);
  return bytes;
}

/// The frames that a TSO send must give.
inline std::vector<Bytes> segmented(const Shape& shape, std::span<const std::byte> payload, std::size_t mss,
                                    bool checksums) {
  std::vector<Bytes> result;
  Shape next = shape;
  do {
    const auto part = payload.first(std::min(mss, payload.size()));
    payload = payload.subspan(part.size());
    next.flags = shape.flags & ~(result.empty() ? 0 : cwr) & ~(payload.empty() ? 0 : fin | psh);
    result.push_back(frame(next, part, checksums));
    next.sequence += part.size();
    ++next.id;
  } while (!payload.empty());
  return result;
}

inline Bytes random_bytes(std::mt19937& random, std::size_t size) {
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

/// Ids and sequence numbers are near their wrap, where the mistakes are.
inline Shape random_shape(std::mt19937& random) {
  Shape shape;
  shape.vlans.resize(random() % 3, random());
  shape.ipv6 = random() % 2 == 0;
  shape.ip_options = random() % 4;
  shape.id = -(random() % 16);
  shape.source_ip = random();
  shape.source_port = random();
  shape.sequence = -(random() % 20'000);
  shape.flags = random();
  shape.tcp_options = random() % 11;
  return shape;
}

}  // namespace verbsmith::frames
