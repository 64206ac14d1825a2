#include "soft/wire/gid.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>

#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::size_t ipv4_offset = 12;

}  // namespace

ibv_gid ipv4_gid(const void* address) noexcept {
  ibv_gid gid{};
  gid.raw[ipv4_offset - 2] = gid.raw[ipv4_offset - 1] = 0xff;
  std::memcpy(&gid.raw[ipv4_offset], address, sizeof(in_addr));
  return gid;
}

bool is_ipv4(const ibv_gid& gid) noexcept { return same_gid(gid, ipv4_gid(&gid.raw[ipv4_offset])); }

bool is_multicast(const ibv_gid& gid) noexcept {
  return gid.raw[0] == 0xff || (is_ipv4(gid) && (gid.raw[ipv4_offset] & 0xf0) == 0xe0);
}

bool is_ipv4_loopback(const ibv_gid& gid) noexcept {
  return is_ipv4(gid) && gid.raw[ipv4_offset] == IN_LOOPBACKNET;
}

bool is_loopback(const ibv_gid& gid) noexcept {
  return is_ipv4_loopback(gid) || std::memcmp(gid.raw, &in6addr_loopback, sizeof gid.raw) == 0;
}

bool is_link_local(const ibv_gid& gid) noexcept { return gid.raw[0] == 0xfe && (gid.raw[1] & 0xc0) == 0x80; }

bool lists_gid(std::span<const ibv_gid_entry> entries, const ibv_gid& gid) noexcept {
  return std::ranges::any_of(entries, [&](const auto& entry) { return same_gid(entry.gid, gid); });
}

std::string gid_text(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
}

std::string ip_text(const ibv_gid& gid) {
  std::array<char, INET_ADDRSTRLEN> text{};
  return is_ipv4(gid) ? ::inet_ntop(AF_INET, &gid.raw[ipv4_offset], text.data(), text.size()) : gid_text(gid);
}

ibv_gid parse_ip_address(std::string_view text, std::string_view what) {
  const std::string terminated(text);
  const bool is_whole = text.find('\0') == std::string_view::npos;
  if (in_addr ipv4{}; is_whole && ::inet_pton(AF_INET, terminated.c_str(), &ipv4) == 1)
    return ipv4_gid(&ipv4);
  if (ibv_gid gid{}; is_whole && ::inet_pton(AF_INET6, terminated.c_str(), gid.raw) == 1) return gid;
  refuse(EINVAL, "{} must be an IP address such as 10.9.0.1, not '{}'", what, text);
}

ibv_gid parse_host_address(std::string_view text, std::string_view what) {
  const ibv_gid gid = parse_ip_address(text, what);
  const in_addr any{INADDR_ANY};
  const in_addr broadcast{INADDR_BROADCAST};
  if (is_loopback(gid)) refuse(EINVAL, "{} cannot be {}: every host has that loopback address", what, text);
  if (is_multicast(gid) || same_gid(gid, {}) || same_gid(gid, ipv4_gid(&any)) ||
      same_gid(gid, ipv4_gid(&broadcast))) {
    refuse(EINVAL, "{} cannot be {}, which is not the address of one host", what, text);
  }
  return gid;
}

// In 100::/64, which IPv6 keeps for addresses that lead nowhere.
ibv_gid lid_address(std::uint16_t lid) noexcept {
  ibv_gid gid{};
  gid.raw[0] = 1;
  gid.raw[14] = lid >> 8;
  gid.raw[15] = lid & 0xff;
  return gid;
}

std::optional<std::uint16_t> lid_of(const ibv_gid& address) noexcept {
  const std::uint16_t lid = address.raw[14] << 8 | address.raw[15];
  return same_gid(address, lid_address(lid)) ? std::optional(lid) : std::nullopt;
}

}  // namespace verbsmith::soft
