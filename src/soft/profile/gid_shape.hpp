// What a profile keeps of a RoCE port's GID table: where each kind of GID stands, but not the addresses.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace verbsmith::soft {

struct ProfileValue;

/// A route names its source GID in 8 bits.
inline constexpr int max_gid_slots = 256;

enum class GidKind : std::uint8_t { empty, link_local, ipv4, ipv6 };

GidKind kind_of(const ibv_gid& gid) noexcept;

/// An IPv6 or an IPv4 address.
std::optional<ibv_gid> parse_gid(const std::string& text);

struct GidSlot {
  std::uint32_t index;
  ibv_gid_type type;
  GidKind kind;
  /// Which of the port's addresses of that kind it holds, from 0.
  std::uint32_t address;

  bool operator==(const GidSlot&) const = default;
};

/// The filled slots, by rising index.
using GidShape = std::vector<GidSlot>;

/// Reads a port's `gids`, of a table with `length` slots. Empty if they are InfiniBand's. Throws a
/// DocumentError.
std::optional<GidShape> read_gid_shape(const ProfileValue& gids, int length);

}  // namespace verbsmith::soft
