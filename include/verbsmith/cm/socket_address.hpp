// An IP address with a port: how the connection manager names an endpoint.
// Throws: nothing.
// Threads: any.
// Man: none.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace verbsmith {

/// For `SocketAddress::resolve`.
struct ResolveOptions {
  /// The address is one to bind: without a host it is the wildcard, not the loopback address.
  bool passive = false;
  /// The host must be an address. No name service is asked.
  bool numeric = false;
  /// AF_INET or AF_INET6. By default either, and IPv4 for a name that has both.
  int family = AF_UNSPEC;
};

/// An IPv4, IPv6 or InfiniBand address with a port, or no address.
class SocketAddress {
 public:
  /// No address.
  SocketAddress() noexcept = default;
  /// Copies an IPv4, IPv6 or InfiniBand address. Null gives no address.
  explicit SocketAddress(const sockaddr* address) noexcept;

  /// `host` is a name, an IPv4 or IPv6 address ("fe80::1%eth0" too), or empty. Asking a name service takes as
  /// long as the system's resolver allows.
  /// Throws: ENXIO if the name does not resolve. EINVAL for a zero byte in it.
  [[nodiscard]] static SocketAddress resolve(std::string_view host, std::uint16_t port = 0,
                                             const ResolveOptions& options = {});
  /// The same, where `service` is a port number or a service's name.
  /// Throws: ENXIO if a name does not resolve. EINVAL for a zero byte in one, or a number that is no port.
  [[nodiscard]] static SocketAddress resolve(std::string_view host, std::string_view service,
                                             const ResolveOptions& options = {});

  /// Whether there is an address.
  explicit operator bool() const noexcept { return family() != AF_UNSPEC; }
  /// AF_INET, AF_INET6 or AF_IB; AF_UNSPEC if there is no address.
  [[nodiscard]] int family() const noexcept { return storage_.ss_family; }
  /// The address without its port, in numeric form; empty if there is no address.
  [[nodiscard]] std::string host() const;
  /// In host byte order; 0 if there is no address.
  [[nodiscard]] std::uint16_t port() const noexcept;
  /// Whether it is 0.0.0.0 or the IPv6 address ::.
  [[nodiscard]] bool is_wildcard() const noexcept;
  /// Whether it is ::1, or lies in 127.0.0.0/8 in either family's spelling.
  [[nodiscard]] bool is_loopback() const noexcept;

  /// Null if there is no address. librdmacm's functions lack the const, but only read it.
  [[nodiscard]] sockaddr* native() const noexcept {
    return *this ? reinterpret_cast<sockaddr*>(const_cast<sockaddr_storage*>(&storage_)) : nullptr;
  }

  /// Compares the family, the address and the port, and for IPv6 the scope and the flow label too.
  friend bool operator==(const SocketAddress& left, const SocketAddress& right) noexcept;

 private:
  sockaddr_storage storage_{};
};

/// "192.0.2.1:7471" or "[::1]:7471".
[[nodiscard]] std::string to_string(const SocketAddress& address);

}  // namespace verbsmith
