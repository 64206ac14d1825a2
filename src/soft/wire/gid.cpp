#include "soft/wire/gid.hpp"

#include <arpa/inet.h>

#include <array>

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

std::string gid_text(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
}

}  // namespace verbsmith::soft
