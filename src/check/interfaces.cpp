#include "check/interfaces.hpp"

#include <ifaddrs.h>
#include <linux/if_packet.h>
#include <net/if.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "verbsmith/cm/id.hpp"

namespace verbsmith::check {
namespace {

/// Shows `accept` each address of each interface, until it returns true.
template <typename Accept>
bool any_address(Accept accept) {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) throw Error(errno, "cannot list this host's addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && accept(*entry)) return true;
  }
  return false;
}

bool leads_to(const SocketAddress& address, const AddressFilter& filter) {
  if (!address || (filter.family != AF_UNSPEC && address.family() != filter.family)) return false;
  const CmId probe = CmId::create();
  probe.bind(address);
  return probe.has_device() && (filter.device.empty() || probe.context().name() == filter.device) &&
         (filter.port == 0 || probe.port_number() == filter.port) &&
         (!filter.active || probe.context().query_port(probe.port_number()).state == IBV_PORT_ACTIVE);
}

}  // namespace

std::string interface_name(std::uint32_t index) {
  std::array<char, IF_NAMESIZE> buffer{};
  return ::if_indextoname(index, buffer.data()) != nullptr ? buffer.data() : "";
}

std::optional<MacAddress> mac_address(std::uint32_t interface_index) {
  MacAddress mac{};
  const bool found = any_address([&](const ifaddrs& entry) {
    if (entry.ifa_addr->sa_family != AF_PACKET) return false;
    const auto& link = *reinterpret_cast<const sockaddr_ll*>(entry.ifa_addr);
    std::memcpy(mac.data(), link.sll_addr, mac.size());
    return static_cast<std::uint32_t>(link.sll_ifindex) == interface_index && link.sll_halen == mac.size();
  });
  return found ? std::optional(mac) : std::nullopt;
}

bool has_ip_address(std::uint32_t interface_index) {
  const std::string name = interface_name(interface_index);
  return any_address(
      [&](const ifaddrs& entry) { return entry.ifa_name == name && SocketAddress(entry.ifa_addr); });
}

SocketAddress local_address(const AddressFilter& filter) {
  SocketAddress address;
  std::optional<Error> surprise;
  const bool found = any_address([&](const ifaddrs& entry) {
    address = SocketAddress(entry.ifa_addr);
    try {
      return leads_to(address, filter);
    } catch (const Error& error) {
      // These two only say that the address is not an RDMA device's.
      if (error.code() != std::errc::no_such_device && error.code() != std::errc::address_not_available)
        surprise = error;
      return false;
    }
  });
  if (!found && surprise) throw Error(*surprise);
  return found ? address : SocketAddress();
}

}  // namespace verbsmith::check
