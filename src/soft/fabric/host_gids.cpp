#include "soft/fabric/host_gids.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <memory>

#include "soft/wire/gid.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint32_t loopback_interface = 1;

ibv_gid ipv6_gid(const in6_addr& address) {
  ibv_gid gid{};
  std::memcpy(gid.raw, &address, sizeof gid.raw);
  return gid;
}

}  // namespace

std::vector<ibv_gid_entry> host_gids() {
  const in_addr loopback{htonl(INADDR_LOOPBACK)};
  std::vector<ibv_gid_entry> entries{{.gid = ipv4_gid(&loopback), .ndev_ifindex = loopback_interface},
                                     {.gid = ipv6_gid(in6addr_loopback), .ndev_ifindex = loopback_interface}};
  ifaddrs* list = nullptr;
  // A sandbox may forbid the query; loopback is enough to work with.
  if (::getifaddrs(&list) != 0) return entries;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
  for (const ifaddrs* item = list; item != nullptr; item = item->ifa_next) {
    const sockaddr* address = item->ifa_addr;
    if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) continue;
    const auto gid = address->sa_family == AF_INET
                         ? ipv4_gid(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr)
                         : ipv6_gid(reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
    if (std::ranges::none_of(entries, [&](const auto& entry) { return same_gid(entry.gid, gid); })) {
      entries.push_back({.gid = gid, .ndev_ifindex = ::if_nametoindex(item->ifa_name)});
    }
  }
  return entries;
}

}  // namespace verbsmith::soft
