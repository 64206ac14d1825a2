// The addresses of ports and of queue pairs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "verbsmith/enums.hpp"

namespace verbsmith {

/// A port's global identifier. On RoCE it is an IP address.
struct Gid {
  std::array<std::uint8_t, 16> bytes{};

  /// From IPv6 or IPv4 notation.
  [[nodiscard]] static Gid parse(std::string_view text);
  [[nodiscard]] static Gid from_native(const ibv_gid& gid) noexcept;
  [[nodiscard]] ibv_gid native() const noexcept;

  [[nodiscard]] bool is_zero() const noexcept { return *this == Gid{}; }
  [[nodiscard]] bool is_ipv4() const noexcept;
  [[nodiscard]] bool is_link_local() const noexcept { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }
  [[nodiscard]] bool is_multicast() const noexcept;

  friend bool operator==(const Gid&, const Gid&) = default;
};

/// In IPv6 notation: "::ffff:127.0.0.1".
[[nodiscard]] std::string to_string(const Gid& gid);

struct GidEntry {
  Gid gid{};
  std::uint32_t index = 0;
  std::uint32_t port = 0;
  GidType type = GidType::infiniband;
  std::uint32_t interface_index = 0;  ///< of the network interface; 0 if there is none
};

/// Where traffic leaves this host.
struct Source {
  std::uint8_t port = 1;
  std::optional<std::uint8_t> gid_index{};  ///< by default, what `Context::pick_gid` picks
};

/// All that a peer needs to reach a queue pair. Hand it over by any means.
struct QpAddress {
  Gid gid{};
  std::uint32_t qp_num = 0;
  std::uint32_t psn = 0;  ///< of the first packet that the QP sends
  std::uint16_t lid = 0;
  Mtu mtu = Mtu::bytes_1024;

  /// A form that is the same on every architecture.
  using Bytes = std::array<std::byte, 27>;
  [[nodiscard]] Bytes to_bytes() const noexcept;
  [[nodiscard]] static QpAddress from_bytes(std::span<const std::byte> bytes);

  friend bool operator==(const QpAddress&, const QpAddress&) = default;
};

[[nodiscard]] constexpr std::uint32_t to_bytes(Mtu mtu) noexcept { return 128U << to_native(mtu); }

/// A datagram's receive buffer begins with this many bytes for the global route header.
inline constexpr std::size_t grh_size = sizeof(ibv_grh);

/// The QP number to which multicast datagrams are sent.
inline constexpr std::uint32_t multicast_qp_num = 0xffffff;

inline constexpr std::uint32_t default_qkey = 0x11111111;

}  // namespace verbsmith
