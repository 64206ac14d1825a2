// An IP address with a port, in one form for both families.
#pragma once

#include <infiniband/verbs.h>
#include <netinet/in.h>

#include <cstdint>
#include <string>

namespace verbsmith::soft::cm {

/// Trivially copyable, so that it can travel in a message.
struct Address {
  in6_addr host{};  ///< IPv4 as ::ffff:a.b.c.d
  std::uint32_t scope = 0;
  std::uint16_t port = 0;
  sa_family_t family = AF_UNSPEC;

  /// Refuses null, and any family but IPv4 and IPv6.
  static Address from(const sockaddr* address);
  void store(sockaddr_storage& storage) const;

  /// The wildcard and the loopback address of this one's family, with its port.
  [[nodiscard]] Address as_wildcard() const;
  [[nodiscard]] Address as_loopback() const;

  /// True for IPv4 in IPv6 notation too.
  [[nodiscard]] bool is_ipv4() const { return IN6_IS_ADDR_V4MAPPED(&host); }
  [[nodiscard]] bool is_wildcard() const { return same_host(as_wildcard()); }
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool is_multicast() const;
  [[nodiscard]] bool same_host(const Address& other) const { return IN6_ARE_ADDR_EQUAL(&host, &other.host); }

  [[nodiscard]] ibv_gid gid() const;
  [[nodiscard]] std::string host_text() const;
};

}  // namespace verbsmith::soft::cm
