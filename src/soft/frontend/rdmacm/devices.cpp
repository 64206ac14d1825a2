#include "soft/frontend/rdmacm/devices.hpp"

#include <ifaddrs.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/rdmacm/verbs_failure.hpp"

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

ibv_port_attr query_port(const Device& device, std::uint8_t number) {
  ibv_port_attr port{};
  checked(verbs::query_port(device.context, number, reinterpret_cast<_compat_ibv_port_attr*>(&port)));
  return port;
}

/// The first GID that is `wanted`, or with nothing wanted the first of all.
std::optional<Attachment> find_gid(Devices& devices, bool active, const std::optional<ibv_gid>& wanted) {
  for (Device& device : devices) {
    for (int port = 1; !device.removed && port <= device.limits.phys_port_cnt; ++port) {
      Attachment at{&device, static_cast<std::uint8_t>(port), query_port(device, port)};
      if (active != (at.port.state == IBV_PORT_ACTIVE)) continue;
      for (int index = 0; index < at.port.gid_tbl_len && index <= UINT8_MAX; ++index) {
        at.gid_index = index;
        if (verbs::query_gid(device.context, port, index, &at.gid) != 0) continue;
        if (!wanted || std::memcmp(&at.gid, &*wanted, sizeof at.gid) == 0) return at;
      }
    }
  }
  return std::nullopt;
}

bool is_dead(ibv_context* context) {
  const LockGuard guard;
  return ContextHandle::of(context).target.is_dead();
}

Device open(ibv_device* found) {
  std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(checked(verbs::open_device(found)),
                                                              verbs::close_device);
  Device device;
  checked(verbs::query_device(context.get(), &device.limits));
  device.default_pd = checked(verbs::alloc_pd(context.get()));
  device.context = context.release();
  return device;
}

}  // namespace

bool Attachment::is_up() const { return query_port(*device, port_number).state == IBV_PORT_ACTIVE; }

void update(Devices& devices) {
  for (Device& device : devices) device.removed = is_dead(device.context);
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(checked(verbs::get_device_list(nullptr)),
                                                                  verbs::free_device_list);
  for (ibv_device** found = list.get(); *found != nullptr; ++found) {
    const auto is_found = [&](const Device& device) {
      return !device.removed && device.context->device == *found;
    };
    if (std::ranges::none_of(devices, is_found)) devices.push_back(open(*found));
  }
}

std::optional<Attachment> locate(Devices& devices, const Address& address) {
  if (auto exact = find_gid(devices, true, address.gid())) return exact;
  if (!address.is_loopback() && !is_interface_address(address))
    return find_gid(devices, false, address.gid());
  // A local address without a GID of its own: the rest of 127/8, or any address on InfiniBand.
  for (const bool active : {true, false}) {
    for (const auto& wanted : {std::optional(address.gid()), std::optional(address.as_loopback().gid()),
                               std::optional<ibv_gid>()}) {
      if (auto found = find_gid(devices, active, wanted)) return found;
    }
  }
  refuse(ENODEV, "the soft device has been removed");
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
