// A claim binds names and then looks for the names that would conflict with it, so of two racing claims
// at least one sees the other. For each port and family:
//
//   ADDRESS     the one holder of this address, or of the wildcard
//   ADDRESS#n   the holders that share it
//   #n          the holders of anything but the unshared wildcard, which has no other way to find them
//   ADDRESS!    the listener
#include "soft/frontend/rdmacm/ports.hpp"

#include <unistd.h>

#include <fstream>

#include <array>
#include <random>
#include <string>

#include "soft/refusal.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr int max_holders = 16;
constexpr int first_ephemeral_port = 32768;
constexpr int ephemeral_port_count = 28232;

/// The names of one port number of one host.
class PortNames {
 public:
  PortNames(HostId host, rdma_port_space space, std::uint16_t port)
      : prefix_(support::format("cm/{:x}/{:x}/", static_cast<int>(space), port)) {
    if (host != default_host)
      prefix_ = support::format("{:x}", name_hash(support::format("{}{}", prefix_, host)) >> 12);
  }

  [[nodiscard]] std::string of_family(const Address& address) const {
    return prefix_ + (address.is_ipv4() ? '4' : '6');
  }

  // A socket's name has no room for a whole IPv6 address beside a long fabric name, so it holds an FNV-1a
  // hash.
  [[nodiscard]] std::string of_address(const Address& address) const {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const std::uint8_t byte : address.host.s6_addr) hash = (hash ^ byte) * 0x100000001b3;
    return support::format("{}{:x}", of_family(address), hash);
  }

  [[nodiscard]] std::string of_listener(const Address& address) const { return of_address(address) + '!'; }
  [[nodiscard]] std::string of_dual_stack_listener() const { return prefix_ + '!'; }

 private:
  std::string prefix_;
};

std::string numbered(const std::string& name, int number) { return support::format("{}#{:x}", name, number); }

bool is_held(const std::string& name) { return names().is_any_held({&name, 1}); }

void hold_one_of(Claim& claim, const std::string& name) {
  for (int number = 0; number < max_holders; ++number) {
    if (names().hold(claim, numbered(name, number))) return;
  }
  refuse(EADDRINUSE, "the soft device lets at most {} ids bind one port number", max_holders);
}

bool is_any_held(const std::string& name) {
  std::array<std::string, max_holders> holders;
  for (int number = 0; number < max_holders; ++number) holders[number] = numbered(name, number);
  return names().is_any_held(holders);
}

bool claim_in_family(Claim& claim, rdma_port_space space, const Address& address, bool shared) {
  const PortNames port_names(ThisHost::get().id(), space, address.port);
  const auto port = port_names.of_family(address);
  const auto host = port_names.of_address(address);
  const auto wildcard = port_names.of_address(address.as_wildcard());
  if (shared) {
    hold_one_of(claim, port);
    hold_one_of(claim, host);
    return !is_held(host) && !is_held(wildcard);
  }
  if (!names().hold(claim, host)) return false;
  if (address.is_wildcard()) return !is_any_held(port);
  hold_one_of(claim, port);
  return !is_held(wildcard) && !is_any_held(host) && !is_any_held(wildcard);
}

bool is_dual_stack(const PortUse& use) {
  return use.dual_stack && use.address.is_wildcard() && !use.address.is_ipv4();
}

/// Empty if the port is taken.
Claim try_claim(const PortUse& use) {
  Claim claim;
  if (!claim_in_family(claim, use.space, use.address, use.shared)) return {};
  if (is_dual_stack(use)) {
    const sockaddr_in any{.sin_family = AF_INET, .sin_port = htons(use.address.port)};
    const auto ipv4 = Address::from(reinterpret_cast<const sockaddr*>(&any));
    if (!claim_in_family(claim, use.space, ipv4, use.shared)) return {};
  }
  return claim;
}

[[noreturn]] void refuse_taken(const Address& address) {
  refuse(EADDRINUSE, "port {} of {} is already in use on this fabric", address.port, address.host_text());
}

}  // namespace

Claim claim_port(PortUse& use) {
  if (use.address.port != 0) {
    Claim claim = try_claim(use);
    if (claim.descriptors.empty()) refuse_taken(use.address);
    return claim;
  }
  // Taking the port on every address costs one descriptor instead of two.
  PortUse whole{use.space, use.address.as_wildcard(), is_dual_stack(use)};
  const unsigned start = std::random_device()() % ephemeral_port_count;
  for (unsigned step = 0; step < ephemeral_port_count; ++step) {
    whole.address.port = first_ephemeral_port + (start + step) % ephemeral_port_count;
    if (Claim claim = try_claim(whole); !claim.descriptors.empty()) {
      use.address.port = whole.address.port;
      return claim;
    }
  }
  refuse(EADDRNOTAVAIL, "all {} ephemeral ports of this fabric are in use", ephemeral_port_count);
}

ListeningSocket listen_at(const PortUse& use) {
  const PortNames port(ThisHost::get().id(), use.space, use.address.port);
  ListeningSocket listener =
      names().listen(is_dual_stack(use) ? port.of_dual_stack_listener() : port.of_listener(use.address));
  if (!listener.socket) refuse_taken(use.address);
  return listener;
}

Descriptor dial(HostId host, rdma_port_space space, const Address& address) {
  const PortNames port(host, space, address.port);
  int failure = 0;
  for (const auto& name :
       {port.of_listener(address), port.of_listener(address.as_wildcard()), port.of_dual_stack_listener()}) {
    Descriptor socket = names().connect(name);
    if (socket) return socket;
    failure = errno;
    if (failure == EAGAIN) break;
  }
  errno = failure;
  return {};
}

bool does_another_user_listen(rdma_port_space space, std::uint16_t port) {
  const std::string own = support::format("@verbsmith/{}/", ::geteuid());
  const std::string listener = support::format("/cm/{:x}/{:x}/", static_cast<int>(space), port);
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const auto has = [&](std::string_view part) { return line.find(part) != std::string::npos; };
    if (has("@verbsmith/") && !has(own) && has(listener) && line.ends_with('!')) return true;
  }
  return false;
}

}  // namespace verbsmith::soft::cm
