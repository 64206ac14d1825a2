#include "soft/frontend/rdmacm/devices.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/rdmacm/verbs_failure.hpp"
#include "soft/frontend/rdmacm/verbs_table.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr std::uint8_t default_hop_limit = 64;
constexpr std::uint16_t first_multicast_lid = 0xc000;

ibv_port_attr query_port(const Device& device, std::uint8_t number) {
  ibv_port_attr port{};
  checked(libibverbs().query_port(device.context, number, reinterpret_cast<_compat_ibv_port_attr*>(&port)));
  return port;
}

/// The first GID that is `wanted`, or with nothing wanted the first of all. RoCE v2 comes before v1.
std::optional<Attachment> find_gid(Devices& devices, bool active, const std::optional<ibv_gid>& wanted) {
  for (Device& device : devices) {
    for (int port = 1; !device.removed && port <= device.limits.phys_port_cnt; ++port) {
      Attachment at{&device, static_cast<std::uint8_t>(port), query_port(device, port)};
      if (active != (at.port.state == IBV_PORT_ACTIVE)) continue;
      at.host = ThisHost::get().id();
      std::optional<Attachment> over_roce_v1;
      for (const ibv_gid_entry& entry : device.target->port(port).gids()) {
        if (entry.gid_index > UINT8_MAX || same_gid(entry.gid, {}) ||
            (wanted && !same_gid(entry.gid, *wanted)))
          continue;
        at.gid_index = entry.gid_index;
        at.gid = entry.gid;
        if (entry.gid_type != IBV_GID_TYPE_ROCE_V1) return at;
        if (!over_roce_v1) over_roce_v1 = at;
      }
      if (over_roce_v1) return over_roce_v1;
    }
  }
  return std::nullopt;
}

bool is_dead(const Device& device) {
  const LockGuard guard;
  return device.target->times_removed() != device.removals_before;
}

Device open(ibv_device* found) {
  std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(checked(libibverbs().open_device(found)),
                                                              libibverbs().close_device);
  Device device;
  {
    const CallGuard guard;
    device.target = guard.engine().find_device(found->name);
    if (device.target == nullptr) refuse(ENODEV, "{} is no device of Verbsmith's", found->name);
    device.removals_before = device.target->times_removed();
  }
  checked(libibverbs().query_device(context.get(), &device.limits));
  device.default_pd = checked(libibverbs().alloc_pd(context.get()));
  device.context = context.release();
  return device;
}

}  // namespace

bool Attachment::is_up() const { return query_port(*device, port_number).state == IBV_PORT_ACTIVE; }

void update(Devices& devices) {
  for (Device& device : devices) device.removed = is_dead(device);
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(
      checked(libibverbs().get_device_list(nullptr)), libibverbs().free_device_list);
  for (ibv_device** found = list.get(); *found != nullptr; ++found) {
    const auto is_found = [&](const Device& device) {
      return !device.removed && device.context->device == *found;
    };
    if (std::ranges::none_of(devices, is_found)) devices.push_back(open(*found));
  }
}

std::optional<Attachment> locate(Devices& devices, const Address& address) {
  if (auto exact = find_gid(devices, true, address.gid())) return exact;
  if (!ThisHost::get().has(address.gid())) return find_gid(devices, false, address.gid());
  // A local address without a GID of its own: the rest of 127/8, or any address on InfiniBand.
  for (const bool active : {true, false}) {
    for (const auto& wanted : {std::optional(address.gid()), std::optional(address.as_loopback().gid()),
                               std::optional<ibv_gid>()}) {
      if (auto found = find_gid(devices, active, wanted)) return found;
    }
  }
  refuse(ENODEV, "the soft device has been removed");
}

std::optional<Address> source_towards(const Address& destination) {
  const ibv_gid target = destination.gid();
  std::optional<Address> best;
  int best_prefix = -1;
  for (const ibv_gid& own : ThisHost::get().addresses()) {
    const auto [mine, theirs] = std::ranges::mismatch(own.raw, target.raw);
    const int prefix = 8 * static_cast<int>(mine - own.raw) +
                       (mine == std::end(own.raw) ? 0 : std::countl_zero<std::uint8_t>(*mine ^ *theirs));
    if (is_ipv4(own) != destination.is_ipv4() || prefix <= best_prefix) continue;
    best_prefix = prefix;
    best = Address{.family = destination.family};
    std::memcpy(&best->host, own.raw, sizeof own.raw);
  }
  return best;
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
