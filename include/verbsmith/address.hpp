// The addresses of ports and of queue pairs.
// Threads: any.
// Man: none.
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
  std::array<std::uint8_t, 16> bytes{};  ///< in network byte order

  /// From IPv6 or IPv4 notation. An IPv4 address gives the IPv4-mapped GID.
  /// Throws: EINVAL for any other text.
  [[nodiscard]] static Gid parse(std::string_view text);
  /// From rdma-core's form.
  [[nodiscard]] static Gid from_native(const ibv_gid& gid) noexcept;
  /// In rdma-core's form.
  [[nodiscard]] ibv_gid native() const noexcept;

  /// Whether every byte is zero, as in an empty slot of the GID table.
  [[nodiscard]] bool is_zero() const noexcept { return *this == Gid{}; }
  /// Whether it is an IPv4-mapped address, ::ffff:a.b.c.d.
  [[nodiscard]] bool is_ipv4() const noexcept;
  /// Whether it lies in fe80::/10.
  [[nodiscard]] bool is_link_local() const noexcept { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }
  /// Whether it lies in ff00::/8, or is the mapped form of an address in 224.0.0.0/4.
  [[nodiscard]] bool is_multicast() const noexcept;

  /// Compares the bytes.
  /// Throws: nothing.
  friend bool operator==(const Gid&, const Gid&) = default;
};

/// In IPv6 notation: "::ffff:127.0.0.1".
/// Throws: nothing.
[[nodiscard]] std::string to_string(const Gid& gid);

/// A filled slot of a port's GID table.
/// Man: ibv_query_gid_ex(3).
struct GidEntry {
  Gid gid{};                           ///< the slot's content
  std::uint32_t index = 0;             ///< the slot, as `Source::gid_index` takes it
  std::uint32_t port = 0;              ///< counted from 1
  GidType type = GidType::infiniband;  ///< the protocol that traffic from this slot uses
  std::uint32_t interface_index = 0;   ///< of the network interface; 0 if there is none
};

/// Where traffic leaves this host.
struct Source {
  std::uint8_t port = 1;                    ///< counted from 1
  std::optional<std::uint8_t> gid_index{};  ///< by default, what `Context::pick_gid` picks
};

/// All that a peer needs to reach a queue pair. Hand it over by any means.
struct QpAddress {
  Gid gid{};                  ///< of its port
  std::uint32_t qp_num = 0;   ///< the QP's number
  std::uint32_t psn = 0;      ///< of the first packet that the QP sends
  std::uint16_t lid = 0;      ///< of its port; 0 on Ethernet
  Mtu mtu = Mtu::bytes_1024;  ///< its port's active MTU

  /// A form that is the same on every architecture.
  using Bytes = std::array<std::byte, 27>;
  /// Serializes it for a peer.
  [[nodiscard]] Bytes to_bytes() const noexcept;
  /// Reads what `to_bytes` wrote from the start of `bytes`.
  /// Throws: EINVAL if there are too few bytes, or they hold no valid MTU.
  [[nodiscard]] static QpAddress from_bytes(std::span<const std::byte> bytes);

  /// Compares every member.
  /// Throws: nothing.
  friend bool operator==(const QpAddress&, const QpAddress&) = default;
};

/// The MTU in bytes.
[[nodiscard]] constexpr std::uint32_t to_bytes(Mtu mtu) noexcept { return 128U << to_native(mtu); }

/// A datagram's receive buffer begins with this many bytes for the global route header.
inline constexpr std::size_t grh_size = sizeof(ibv_grh);

/// The QP number to which multicast datagrams are sent.
inline constexpr std::uint32_t multicast_qp_num = 0xffffff;

/// The Q_Key that `QueuePair::activate` and `AddressHandle::to` use unless they are given another.
inline constexpr std::uint32_t default_qkey = 0x11111111;

}  // namespace verbsmith
