#include "verbsmith/cm/socket_address.hpp"

#include <infiniband/ib.h>
#include <netdb.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <memory>

#include "cm/names.hpp"
#include "support/format.hpp"
#include "support/printable.hpp"
#include "verbsmith/error.hpp"

namespace verbsmith {
namespace {

socklen_t size_of(int family) noexcept {
  switch (family) {
    case AF_INET: return sizeof(sockaddr_in);
    case AF_INET6: return sizeof(sockaddr_in6);
    case AF_IB: return sizeof(sockaddr_ib);
    default: return 0;
  }
}

template <typename Form>
Form read_as(const sockaddr_storage& storage) noexcept {
  Form form;
  std::memcpy(&form, &storage, sizeof form);
  return form;
}

// getaddrinfo would take such a number modulo 65536.
void check_port_range(std::string_view service) {
  const std::size_t start = std::min(service.find_first_not_of(" \t+-"), service.size());
  const std::string_view digits = service.substr(start);
  if (digits.empty() || digits.find_first_not_of("0123456789") != std::string_view::npos) return;
  std::uint16_t port = 0;
  const bool fits = std::from_chars(digits.data(), digits.data() + digits.size(), port).ec == std::errc();
  if (!fits || service.find('-') != std::string_view::npos) {
    throw Error(EINVAL, support::format("port {} is not between 0 and 65535", service));
  }
}

}  // namespace

void detail::check_names(std::string_view host, std::string_view service, bool is_port) {
  if (host.find('\0') != std::string_view::npos || service.find('\0') != std::string_view::npos) {
    throw Error(EINVAL, "a host or service name cannot hold a zero byte");
  }
  if (is_port) check_port_range(service);
}

void detail::throw_unresolved(int code, std::string_view host, std::string_view service) {
  const int system_code = errno;
  const auto what = code == EAI_SERVICE ? support::format("the service '{}'", support::printable(service))
                                        : support::format("the host '{}'", support::printable(host));
  if (code == EAI_SYSTEM) throw Error(system_code, "cannot resolve " + what);
  throw Error(std::error_code(ENXIO, std::generic_category()),
              support::format("cannot resolve {}: {}", what, ::gai_strerror(code)));
}

SocketAddress::SocketAddress(const sockaddr* address) noexcept {
  if (address != nullptr) std::memcpy(&storage_, address, size_of(address->sa_family));
}

SocketAddress SocketAddress::resolve(std::string_view host, std::uint16_t port,
                                     const ResolveOptions& options) {
  return resolve(host, std::to_string(port), options);
}

SocketAddress SocketAddress::resolve(std::string_view host, std::string_view service,
                                     const ResolveOptions& options) {
  detail::check_names(host, service);
  const addrinfo hints{
      .ai_flags = (options.passive ? AI_PASSIVE : 0) | (options.numeric ? AI_NUMERICHOST : 0),
      .ai_family = options.family,
  };
  addrinfo* list = nullptr;
  const int code = ::getaddrinfo(host.empty() ? nullptr : std::string(host).c_str(),
                                 service.empty() ? "0" : std::string(service).c_str(), &hints, &list);
  if (code != 0) detail::throw_unresolved(code, host, service);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, ::freeaddrinfo);
  // Only one address is tried, and a server on 0.0.0.0 is not reached at "localhost" if that means ::1.
  const addrinfo* ipv4 = list;
  while (ipv4 != nullptr && ipv4->ai_family != AF_INET) ipv4 = ipv4->ai_next;
  return SocketAddress((ipv4 != nullptr ? ipv4 : list)->ai_addr);
}

std::string SocketAddress::host() const {
  if (family() == AF_IB) {
    sockaddr_in6 gid{.sin6_family = AF_INET6};
    const ib_addr address = read_as<sockaddr_ib>(storage_).sib_addr;
    std::memcpy(&gid.sin6_addr, &address, sizeof gid.sin6_addr);
    return SocketAddress(reinterpret_cast<const sockaddr*>(&gid)).host();
  }
  std::array<char, NI_MAXHOST> text{};
  if (*this) ::getnameinfo(native(), size_of(family()), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::uint16_t SocketAddress::port() const noexcept {
  if (family() == AF_IB) return be64toh(read_as<sockaddr_ib>(storage_).sib_sid) & RDMA_IB_IP_PORT_MASK;
  // IPv6 has it at the same place.
  return ntohs(read_as<sockaddr_in>(storage_).sin_port);
}

bool SocketAddress::is_wildcard() const noexcept {
  if (family() == AF_INET) return read_as<sockaddr_in>(storage_).sin_addr.s_addr == INADDR_ANY;
  const in6_addr ipv6 = read_as<sockaddr_in6>(storage_).sin6_addr;
  return family() == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&ipv6);
}

bool SocketAddress::is_loopback() const noexcept {
  const auto is_in_127 = [](in_addr_t ipv4) { return ntohl(ipv4) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET; };
  if (family() == AF_INET) return is_in_127(read_as<sockaddr_in>(storage_).sin_addr.s_addr);
  // The kernel treats the GID ::1 as it does the IPv6 address.
  const in6_addr ipv6 = family() == AF_IB ? std::bit_cast<in6_addr>(read_as<sockaddr_ib>(storage_).sib_addr)
                                          : read_as<sockaddr_in6>(storage_).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&ipv6) || (IN6_IS_ADDR_V4MAPPED(&ipv6) && is_in_127(ipv6.s6_addr32[3]));
}

bool operator==(const SocketAddress& left, const SocketAddress& right) noexcept {
  return std::memcmp(&left.storage_, &right.storage_, sizeof left.storage_) == 0;
}

std::string to_string(const SocketAddress& address) {
  if (!address) return "no address";
  if (address.family() == AF_INET) return support::format("{}:{}", address.host(), address.port());
  return support::format("[{}]:{}", address.host(), address.port());
}

}  // namespace verbsmith
