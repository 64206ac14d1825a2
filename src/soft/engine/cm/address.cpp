#include "soft/engine/cm/address.hpp"

#include <arpa/inet.h>

#include <array>
#include <cstring>

#include "soft/refusal.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr int ipv4_word = 3;

in6_addr mapped(in_addr_t ipv4) {
  in6_addr host{};
  host.s6_addr16[5] = 0xffff;
  host.s6_addr32[ipv4_word] = ipv4;
  return host;
}

}  // namespace

Address Address::from(const sockaddr* address) {
  if (address == nullptr) refuse(EINVAL, "the address is null");
  if (address->sa_family == AF_INET) {
    sockaddr_in ipv4{};
    std::memcpy(&ipv4, address, sizeof ipv4);
    return {.host = mapped(ipv4.sin_addr.s_addr), .port = ntohs(ipv4.sin_port), .family = AF_INET};
  }
  if (address->sa_family == AF_INET6) {
    sockaddr_in6 ipv6{};
    std::memcpy(&ipv6, address, sizeof ipv6);
    return {ipv6.sin6_addr, ipv6.sin6_scope_id, ntohs(ipv6.sin6_port), AF_INET6};
  }
  refuse(address->sa_family == AF_IB ? EAFNOSUPPORT : EINVAL,
         "address family {} is neither AF_INET nor AF_INET6", address->sa_family);
}

void Address::store(sockaddr_storage& storage) const {
  storage = {};
  if (family == AF_INET) {
    const sockaddr_in ipv4{AF_INET, htons(port), {host.s6_addr32[ipv4_word]}};
    std::memcpy(&storage, &ipv4, sizeof ipv4);
  } else {
    const sockaddr_in6 ipv6{AF_INET6, htons(port), 0, host, scope};
    std::memcpy(&storage, &ipv6, sizeof ipv6);
  }
}

Address Address::as_wildcard() const {
  return {is_ipv4() ? mapped(INADDR_ANY) : in6addr_any, 0, port, family};
}

Address Address::as_loopback() const {
  return {is_ipv4() ? mapped(htonl(INADDR_LOOPBACK)) : in6addr_loopback, 0, port, family};
}

bool Address::is_loopback() const {
  return is_ipv4() ? ntohl(host.s6_addr32[ipv4_word]) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
                   : IN6_IS_ADDR_LOOPBACK(&host);
}

bool Address::is_multicast() const {
  return is_ipv4() ? IN_MULTICAST(ntohl(host.s6_addr32[ipv4_word])) : IN6_IS_ADDR_MULTICAST(&host);
}

ibv_gid Address::gid() const {
  ibv_gid gid{};
  std::memcpy(gid.raw, &host, sizeof gid.raw);
  return gid;
}

std::string Address::host_text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (is_ipv4()) return ::inet_ntop(AF_INET, &host.s6_addr32[ipv4_word], text.data(), text.size());
  return ::inet_ntop(AF_INET6, &host, text.data(), text.size());
}

}  // namespace verbsmith::soft::cm
