#include "soft/profile/gid_shape.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "soft/profile/values.hpp"
#include "support/format.hpp"

namespace verbsmith::soft {
namespace {

constexpr schema::Name gid_types[] = {
    {IBV_GID_TYPE_ROCE_V1, "RoCE v1"}, {IBV_GID_TYPE_ROCE_V2, "RoCE v2"}, {IBV_GID_TYPE_IB, "InfiniBand"}};

struct GidRow {
  ibv_gid gid;
  ibv_gid_type type;
};

GidRow read_gid_row(const ProfileValue& row) {
  const JsonNode* address = row.node.find(schema::key::gid);
  if (address == nullptr) row.fail(R"(needs a "gid", such as "fe80::1" or "::ffff:192.0.2.1")");
  const std::optional<ibv_gid> gid =
      address->kind == JsonNode::Kind::string ? parse_gid(address->text) : std::nullopt;
  if (!gid) row.member(*address).fail_expecting(R"(a GID such as "fe80::1" or "::ffff:192.0.2.1")");
  const JsonNode* type = row.node.find(schema::key::type);
  if (type == nullptr) return {*gid, IBV_GID_TYPE_ROCE_V2};
  return {*gid, static_cast<ibv_gid_type>(row.member(*type).choice(gid_types))};
}

/// A row with no index follows the one before it.
std::map<std::uint32_t, GidRow> read_gid_rows(const ProfileValue& gids, int length) {
  namespace key = schema::key;
  std::map<std::uint32_t, GidRow> rows;
  std::uint64_t index = 0;
  for (const ProfileValue& row : gids.elements(max_gid_slots)) {
    row.apply({}, nullptr, {key::index, key::gid, key::type, key::interface});
    if (const JsonNode* given = row.node.find(key::index)) index = row.member(*given).number();
    if (index >= static_cast<std::uint64_t>(length))
      row.fail(support::format("has the index {}, but the GID table ends at index {}", index, length - 1));
    if (!rows.emplace(index, read_gid_row(row)).second)
      row.fail(support::format("has the index {}, as an earlier GID does", index));
    ++index;
  }
  return rows;
}

}  // namespace

GidKind kind_of(const ibv_gid& gid) noexcept {
  in6_addr address{};
  std::memcpy(&address, gid.raw, sizeof address);
  if (IN6_IS_ADDR_UNSPECIFIED(&address)) return GidKind::empty;
  if (IN6_IS_ADDR_LINKLOCAL(&address)) return GidKind::link_local;
  return IN6_IS_ADDR_V4MAPPED(&address) ? GidKind::ipv4 : GidKind::ipv6;
}

std::optional<ibv_gid> parse_gid(const std::string& text) {
  ibv_gid gid{};
  const std::string address = text.find(':') == std::string::npos ? "::ffff:" + text : text;
  if (::inet_pton(AF_INET6, address.c_str(), gid.raw) != 1) return std::nullopt;
  return gid;
}

std::optional<GidShape> read_gid_shape(const ProfileValue& gids, int length) {
  GidShape shape;
  std::map<GidKind, std::vector<std::array<std::uint8_t, sizeof(ibv_gid)>>> addresses;
  for (const auto& [index, row] : read_gid_rows(gids, length)) {
    const GidKind kind = kind_of(row.gid);
    if (kind == GidKind::empty) continue;
    if (row.type == IBV_GID_TYPE_IB) return std::nullopt;
    auto& known = addresses[kind];
    const auto address = std::to_array(row.gid.raw);
    const auto number = static_cast<std::size_t>(std::ranges::find(known, address) - known.begin());
    if (number == known.size()) known.push_back(address);
    shape.push_back({index, row.type, kind, static_cast<std::uint32_t>(number)});
  }
  return shape;
}

}  // namespace verbsmith::soft
