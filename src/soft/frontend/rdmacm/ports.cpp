// A claim binds names and then looks for the names that would conflict with it, so of two racing claims
// at least one sees the other. For each port and family:
//
//   HOST     the one holder of this address, or of the wildcard
//   HOST#n   the holders that share it
//   #n       the holders of anything but the unshared wildcard, which has no other way to find them
//   HOST!    the listener
#include "soft/frontend/rdmacm/ports.hpp"

#include <sys/socket.h>

#include <array>
#include <random>
#include <string>

#include "soft/refusal.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr int max_holders = 16;
constexpr int first_ephemeral_port = 32768;
constexpr int ephemeral_port_count = 28232;

std::string port_name(rdma_port_space space, const Address& address) {
  return support::format("cm/{:x}/{:x}/{}", static_cast<int>(space), address.port, address.is_ipv4() ? 4 : 6);
}

// A socket's name has no room for a whole IPv6 address beside a long fabric name, so it holds an FNV-1a hash.
std::string host_name(rdma_port_space space, const Address& address) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::uint8_t byte : address.host.s6_addr) hash = (hash ^ byte) * 0x100000001b3;
  return support::format("{}{:x}", port_name(space, address), hash);
}

std::string dual_stack_listener_name(rdma_port_space space, const Address& address) {
  return support::format("cm/{:x}/{:x}/!", static_cast<int>(space), address.port);
}

std::string numbered(const std::string& name, int number) { return support::format("{}#{:x}", name, number); }

// A held name listens and never accepts, so that others can see it without binding it themselves.
bool hold(PortClaim& claim, const std::string& name) {
  Descriptor socket = bind_name(name);
  if (!socket) return false;
  if (::listen(socket.get(), 0) != 0) refuse_errno("reserve a port");
  claim.push_back(std::move(socket));
  return true;
}

bool is_held(const std::string& name) { return is_any_name_listening({&name, 1}); }

void hold_one_of(PortClaim& claim, const std::string& name) {
  for (int number = 0; number < max_holders; ++number) {
    if (hold(claim, numbered(name, number))) return;
  }
  refuse(EADDRINUSE, "the soft device lets at most {} ids bind one port number", max_holders);
}

bool is_any_held(const std::string& name) {
  std::array<std::string, max_holders> holders;
  for (int number = 0; number < max_holders; ++number) holders[number] = numbered(name, number);
  return is_any_name_listening(holders);
}

bool claim_in_family(PortClaim& claim, rdma_port_space space, const Address& address, bool shared) {
  const auto port = port_name(space, address);
  const auto host = host_name(space, address);
  const auto wildcard = host_name(space, address.as_wildcard());
  if (shared) {
    hold_one_of(claim, port);
    hold_one_of(claim, host);
    return !is_held(host) && !is_held(wildcard);
  }
  if (!hold(claim, host)) return false;
  if (address.is_wildcard()) return !is_any_held(port);
  hold_one_of(claim, port);
  return !is_held(wildcard) && !is_any_held(host) && !is_any_held(wildcard);
}

bool is_dual_stack(const PortUse& use) {
  return use.dual_stack && use.address.is_wildcard() && !use.address.is_ipv4();
}

/// Empty if the port is taken.
PortClaim try_claim(const PortUse& use) {
  PortClaim claim;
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

PortClaim claim_port(PortUse& use) {
  if (use.address.port != 0) {
    PortClaim claim = try_claim(use);
    if (claim.empty()) refuse_taken(use.address);
    return claim;
  }
  // Taking the port on every address costs one descriptor instead of two.
  PortUse whole{use.space, use.address.as_wildcard(), is_dual_stack(use)};
  const unsigned start = std::random_device()() % ephemeral_port_count;
  for (unsigned step = 0; step < ephemeral_port_count; ++step) {
    whole.address.port = first_ephemeral_port + (start + step) % ephemeral_port_count;
    if (PortClaim claim = try_claim(whole); !claim.empty()) {
      use.address.port = whole.address.port;
      return claim;
    }
  }
  refuse(EADDRNOTAVAIL, "all {} ephemeral ports of this fabric are in use", ephemeral_port_count);
}

Descriptor listen_at(const PortUse& use) {
  Descriptor socket = bind_name(is_dual_stack(use) ? dual_stack_listener_name(use.space, use.address)
                                                   : host_name(use.space, use.address) + '!');
  if (!socket) refuse_taken(use.address);
  if (::listen(socket.get(), SOMAXCONN) != 0) refuse_errno("listen");
  return socket;
}

Descriptor dial(rdma_port_space space, const Address& address) {
  int failure = 0;
  for (const auto& name : {host_name(space, address) + '!', host_name(space, address.as_wildcard()) + '!',
                           dual_stack_listener_name(space, address)}) {
    Descriptor socket = connect_name(name);
    if (socket) return socket;
    failure = errno;
    if (failure == EAGAIN) break;
  }
  errno = failure;
  return {};
}

}  // namespace verbsmith::soft::cm
