#include "soft/cm/devices.hpp"

#include <ifaddrs.h>

#include <cstring>
#include <memory>

#include "soft/cm/verbs_failure.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr std::uint8_t default_hop_limit = 64;
constexpr std::uint16_t first_multicast_lid = 0xc000;

bool is_interface_address(const Address& address) {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) refuse_errno("list the host's addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* candidate = entry->ifa_addr;
    if (candidate == nullptr || (candidate->sa_family != AF_INET && candidate->sa_family != AF_INET6))
      continue;
    if (Address::from(candidate).same_host(address)) return true;
  }
  return false;
}

/// The first GID of an active port that `wanted` accepts.
template <typename Predicate>
std::optional<Attachment> find_gid(std::vector<Device>& devices, Predicate wanted) {
  for (Device& device : devices) {
    for (int port = 1; port <= device.limits.phys_port_cnt; ++port) {
      Attachment at{.device = &device, .port_number = static_cast<std::uint8_t>(port)};
      checked(verbs::query_port(device.context, port, reinterpret_cast<_compat_ibv_port_attr*>(&at.port)));
      if (at.port.state != IBV_PORT_ACTIVE) continue;
      for (int index = 0; index < at.port.gid_tbl_len && index <= UINT8_MAX; ++index) {
        at.gid_index = index;
        if (verbs::query_gid(device.context, port, index, &at.gid) == 0 && wanted(at)) return at;
      }
    }
  }
  return std::nullopt;
}

std::optional<Attachment> find_address(std::vector<Device>& devices, const Address& address) {
  return find_gid(devices, [gid = address.gid()](const Attachment& at) {
    return std::memcmp(&at.gid, &gid, sizeof gid) == 0;
  });
}

}  // namespace

std::vector<Device> open_devices() {
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(checked(verbs::get_device_list(&count)),
                                                                  verbs::free_device_list);
  std::vector<Device> devices(count);
  try {
    for (int index = 0; index < count; ++index) {
      Device& device = devices[index];
      device.context = checked(verbs::open_device(list.get()[index]));
      checked(verbs::query_device(device.context, &device.limits));
      device.default_pd = checked(verbs::alloc_pd(device.context));
    }
  } catch (...) {
    for (const Device& device : devices) {
      if (device.default_pd != nullptr) verbs::dealloc_pd(device.default_pd);
      if (device.context != nullptr) verbs::close_device(device.context);
    }
    throw;
  }
  return devices;
}

std::optional<Attachment> locate(std::vector<Device>& devices, const Address& address) {
  if (auto exact = find_address(devices, address)) return exact;
  if (!address.is_loopback() && !is_interface_address(address)) return std::nullopt;
  // A local address without a GID of its own: the rest of 127/8, or any address on InfiniBand.
  if (auto loopback = find_address(devices, address.as_loopback())) return loopback;
  if (auto first = find_gid(devices, [](const Attachment&) { return true; })) return first;
  refuse(ENETDOWN, "no port of the soft device is active");
}

ibv_ah_attr path_from(const Attachment& local, const ibv_gid& gid, std::uint16_t lid, std::uint8_t tos) {
  ibv_ah_attr path{.dlid = lid, .port_num = local.port_number};
  if (local.is_ethernet() || lid >= first_multicast_lid) {
    path.is_global = 1;
    path.grh = {
        .dgid = gid, .sgid_index = local.gid_index, .hop_limit = default_hop_limit, .traffic_class = tos};
  }
  return path;
}

}  // namespace verbsmith::soft::cm
