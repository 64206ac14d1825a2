// GIDs as IP addresses.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace verbsmith::soft {

inline bool same_gid(const ibv_gid& one, const ibv_gid& other) noexcept {
  return std::memcmp(one.raw, other.raw, sizeof one.raw) == 0;
}

/// `address` points at four bytes in network order.
ibv_gid ipv4_gid(const void* address) noexcept;

bool is_ipv4(const ibv_gid& gid) noexcept;
bool is_multicast(const ibv_gid& gid) noexcept;
bool is_ipv4_loopback(const ibv_gid& gid) noexcept;
bool is_loopback(const ibv_gid& gid) noexcept;
bool is_link_local(const ibv_gid& gid) noexcept;
bool lists_gid(std::span<const ibv_gid_entry> entries, const ibv_gid& gid) noexcept;

std::string gid_text(const ibv_gid& gid);
/// The same, but IPv4 in its own notation.
std::string ip_text(const ibv_gid& gid);

/// Refuses text that is no IP address. `what` says where it came from.
ibv_gid parse_ip_address(std::string_view text, std::string_view what);
/// Also refuses an address that cannot name one host among others.
ibv_gid parse_host_address(std::string_view text, std::string_view what);

/// A LID in the form of a GID that no port has, so that one type stands for every address of a port.
ibv_gid lid_address(std::uint16_t lid) noexcept;
std::optional<std::uint16_t> lid_of(const ibv_gid& address) noexcept;

}  // namespace verbsmith::soft
