#include "soft/device/device.hpp"

#include <endian.h>

#include <algorithm>

#include "soft/device/gid.hpp"
#include "soft/link/node.hpp"

namespace verbsmith::soft {
namespace {

template <std::size_t Size>
void set_text(char (&field)[Size], std::string_view text) {
  text.copy(field, Size - 1);
}

Port make_port(const ibv_port_attr& attributes, std::uint32_t number, __be64 node_guid) {
  Port port{attributes, {}};
  ibv_gid link_local{};
  link_local.global.subnet_prefix = htobe64(0xfe80ULL << 48);
  link_local.global.interface_id = htobe64(be64toh(node_guid) + (std::uint64_t{number - 1} << 16));
  port.gids.push_back({.gid = link_local});
  if (port.is_ethernet()) {
    const auto addresses = host_gids();
    port.gids.front().ndev_ifindex = addresses.front().ndev_ifindex;
    port.gids.insert(port.gids.end(), addresses.begin(), addresses.end());
  }
  port.gids.resize(std::min<std::size_t>(port.gids.size(), attributes.gid_tbl_len));
  for (std::uint32_t index = 0; auto& entry : port.gids) {
    entry.gid_index = index++;
    entry.port_num = number;
    entry.gid_type = port.is_ethernet() ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB;
  }
  return port;
}

}  // namespace

Device::Device(const DeviceProfile& description, int position)
    : ibv_device{}, profile(description), index(position) {
  node_type = IBV_NODE_CA;
  transport_type = IBV_TRANSPORT_IB;
  set_text(name, profile.name);
  set_text(dev_name, support::format("verbsmith{}", index));
  set_text(dev_path, support::format("/sys/class/infiniband_verbs/verbsmith{}", index));
  set_text(ibdev_path, support::format("/sys/class/infiniband/{}", profile.name));
  for (const auto& attributes : profile.ports) {
    ports.push_back(make_port(attributes, static_cast<std::uint32_t>(ports.size() + 1), limits().node_guid));
  }
}

Port& Device::port(unsigned number) {
  if (number == 0 || number > ports.size()) {
    refuse(EINVAL, "{} has no port {}: its ports are 1 to {}", profile.name, number, ports.size());
  }
  return ports[number - 1];
}

void Device::require(bool supported, const char* feature) const {
  if (!supported) refuse(EOPNOTSUPP, "{} does not support {}", profile.name, feature);
}

std::deque<Device>& devices() {
  // Never destroyed, like the node.
  static auto* const all = [] {
    // The node's fork handlers must be older than those of any layer that calls the verbs under a lock.
    Node::get();
    auto list = std::make_unique<std::deque<Device>>();
    for (const auto& profile : device_profiles()) list->emplace_back(profile, static_cast<int>(list->size()));
    return list.release();
  }();
  return *all;
}

Device* find_device(const ibv_device* device) noexcept {
  return pointer_result([&]() -> Device* {
    for (auto& candidate : devices()) {
      if (&candidate == device) return &candidate;
    }
    return nullptr;
  });
}

const DeviceProfile* profile_of(const ibv_device* device) noexcept {
  const Device* found = find_device(device);
  return found == nullptr ? nullptr : &found->profile;
}

}  // namespace verbsmith::soft
