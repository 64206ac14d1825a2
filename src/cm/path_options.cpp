#include "cm/path_options.hpp"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "cm/state.hpp"
#include "support/printable.hpp"
#include "verbs/route_options.hpp"
#include "verbsmith/device.hpp"

namespace verbsmith::detail {
namespace {

SocketAddress address_in(const GidEntry& entry) {
  if (entry.gid.is_ipv4()) {
    sockaddr_in address{.sin_family = AF_INET};
    std::memcpy(&address.sin_addr, &entry.gid.bytes[sizeof(Gid) - sizeof(in_addr)], sizeof(in_addr));
    return SocketAddress(reinterpret_cast<const sockaddr*>(&address));
  }
  const sockaddr_in6 address{.sin6_family = AF_INET6,
                             .sin6_addr = std::bit_cast<in6_addr>(entry.gid.bytes),
                             .sin6_scope_id = entry.gid.is_link_local() ? entry.interface_index : 0};
  return SocketAddress(reinterpret_cast<const sockaddr*>(&address));
}

/// On RoCE a device's GIDs are its addresses. On InfiniBand and iWARP only the interfaces have them.
std::vector<SocketAddress> addresses_to_try(const std::string& device) {
  std::vector<SocketAddress> addresses;
  for (const Context& context : cm_contexts()) {
    if (context.name() != device) continue;
    for (const GidEntry& entry : context.query_gid_table()) {
      if (entry.type != GidType::infiniband) addresses.push_back(address_in(entry));
    }
  }
  if (ifaddrs* list = nullptr; ::getifaddrs(&list) == 0) {
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
    for (; list != nullptr; list = list->ifa_next) addresses.emplace_back(list->ifa_addr);
  }
  return addresses;
}

std::span<const std::byte> host_bytes(const SocketAddress& address) noexcept {
  if (address.family() == AF_INET)
    return std::as_bytes(std::span(&reinterpret_cast<const sockaddr_in*>(address.native())->sin_addr, 1));
  return std::as_bytes(std::span(&reinterpret_cast<const sockaddr_in6*>(address.native())->sin6_addr, 1));
}

/// In bits, of two addresses of one family.
int common_prefix(const SocketAddress& left, const SocketAddress& right) noexcept {
  const auto bytes = host_bytes(left);
  const auto [ours, theirs] = std::ranges::mismatch(bytes, host_bytes(right));
  const int whole = 8 * static_cast<int>(ours - bytes.begin());
  return ours == bytes.end() ? whole
                             : whole + std::countl_zero(std::to_integer<std::uint8_t>(*ours ^ *theirs));
}

bool is_address_of(const SocketAddress& address, const std::string& device) {
  const CmId probe = CmId::create();
  try {
    probe.bind(address);
  } catch (const Error&) {
    return false;
  }
  return probe.has_device() && probe.context().name() == device;
}

}  // namespace

void PathOptions::check() const {
  check_traffic_class(traffic_class_);
  check_service_level(service_level_);
  check_ack_timeout("ack_timeout", ack_timeout_);
  if (!device_.empty()) std::ignore = Device::find(device_);
}

SocketAddress PathOptions::source_for(const SocketAddress& destination, const SocketAddress& source) const {
  const int family = destination.family();
  if (device_.empty() || source || (family != AF_INET && family != AF_INET6)) return source;
  std::vector<SocketAddress> addresses = addresses_to_try(device_);
  std::erase_if(addresses, [&](const SocketAddress& address) {
    return address.family() != family || address.is_loopback() != destination.is_loopback();
  });
  while (!addresses.empty()) {
    const auto nearest = std::ranges::max_element(
        addresses, {}, [&](const SocketAddress& address) { return common_prefix(address, destination); });
    if (is_address_of(*nearest, device_)) return *nearest;
    addresses.erase(nearest);
  }
  throw Error(ENODEV, format("cannot reach {} through {}: no {} address of this host leads to that device",
                             to_string(destination), support::printable(device_),
                             destination.is_loopback() ? "loopback"
                             : family == AF_INET       ? "IPv4"
                                                       : "IPv6"));
}

void PathOptions::check_device_of(const CmId& id, const SocketAddress& address) const {
  const Context context = id.context();
  if (!device_.empty() && context.name() != device_) {
    throw Error(ENODEV, format("the address {} leads to the device {}, not to {}", address.host(),
                               context.name(), support::printable(device_)));
  }
  if (is_iwarp(*id.native()) && (service_level_ || ack_timeout_)) {
    throw Error(EOPNOTSUPP,
                format("{} is an iWARP device, which has no {}", context.name(),
                       service_level_ ? "service_level" : "ack_timeout: TCP resends its packets"));
  }
  if (service_level_)
    check_service_level(service_level_,
                        context.query_port(id.port_number()).link_layer == IBV_LINK_LAYER_ETHERNET);
}

void PathOptions::apply(const CmId& id) const {
  check_device_of(id, id.local_address());
  if (ack_timeout_) id.set_ack_timeout(*ack_timeout_);
  if (traffic_class_) id.set_type_of_service(*traffic_class_);
  // librdmacm has no option for the service level. And a server's route is that of the request, whatever
  // class its ids have.
  const bool overrides_class = traffic_class_ && id.is_passive() && !is_iwarp(*id.native());
  if (!service_level_ && !overrides_class) return;
  IdState& state = IdState::of(id);
  const IdState::Lock lock(state.mutex);
  state.route_changes = {overrides_class ? traffic_class_ : std::nullopt, service_level_};
}

void PathOptions::prepare_listener(const CmId& id) const {
  if (id.has_device()) check_device_of(id, id.local_address());
  // iWARP's connections take it from their listener.
  if (traffic_class_) id.set_type_of_service(*traffic_class_);
}

std::optional<std::string> PathOptions::objection_to(const CmId& request) const {
  if (device_.empty() || request.context().name() == device_) return std::nullopt;
  return format("it listens only on the device {}", device_);
}

}  // namespace verbsmith::detail
