// GIDs as IP addresses.
#pragma once

#include <infiniband/verbs.h>

#include <cstring>
#include <string>

namespace verbsmith::soft {

inline bool same_gid(const ibv_gid& one, const ibv_gid& other) noexcept {
  return std::memcmp(one.raw, other.raw, sizeof one.raw) == 0;
}

/// `address` points at four bytes in network order.
ibv_gid ipv4_gid(const void* address) noexcept;

bool is_ipv4(const ibv_gid& gid) noexcept;
bool is_multicast(const ibv_gid& gid) noexcept;
bool is_ipv4_loopback(const ibv_gid& gid) noexcept;
std::string gid_text(const ibv_gid& gid);

}  // namespace verbsmith::soft
