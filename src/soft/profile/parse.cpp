// Turns a profile into devices, and settles the values that depend on each other.
#include <endian.h>

#include <algorithm>

#include "soft/profile/profile.hpp"
#include "soft/profile/values.hpp"
#include "soft/refusal.hpp"
#include "support/printable.hpp"

namespace verbsmith::soft {
namespace {

namespace key = schema::key;
using support::format;

constexpr std::size_t max_devices = 128;
constexpr std::size_t max_ports = 8;
constexpr std::uint16_t first_multicast_lid = 0xc000;

bool is_ethernet(const ibv_port_attr& port) { return port.link_layer == IBV_LINK_LAYER_ETHERNET; }

ibv_port_attr read_port(const ProfileValue& value, ibv_port_attr port) {
  port.flags = 0;
  value.apply(schema::port_fields(), &port, {key::gids});
  if (port.gid_tbl_len == 0) value.fail("needs a gid_tbl_len of 1 or more");
  if (port.active_mtu > port.max_mtu && value.node.find("active_mtu") != nullptr) {
    value.fail("has an active_mtu over its max_mtu");
  }
  port.active_mtu = std::min(port.active_mtu, port.max_mtu);
  if (is_ethernet(port)) {
    port.flags = IBV_QPF_GRH_REQUIRED;
    port.lid = port.sm_lid = 0;
  } else {
    port.link_layer = IBV_LINK_LAYER_INFINIBAND;
    port.port_cap_flags &= ~IBV_PORT_IP_BASED_GIDS;
    port.flags &= IBV_QPF_GRH_REQUIRED;
  }
  return port;
}

std::string read_name(const ProfileValue& value) {
  const std::string& name = value.node.text;
  const auto allowed = [](char letter) { return letter > ' ' && letter <= '~' && letter != '/'; };
  if (value.node.kind == JsonNode::Kind::string && !name.empty() && name.size() < IBV_SYSFS_NAME_MAX &&
      std::ranges::all_of(name, allowed)) {
    return name;
  }
  value.fail_expecting(format("1 to {} ASCII characters, with no space or slash", IBV_SYSFS_NAME_MAX - 1));
}

void remove_ethernet_features(ibv_device_attr_ex& attributes) {
  attributes.device_cap_flags_ex &= ~std::uint64_t{IBV_DEVICE_RAW_IP_CSUM | IBV_DEVICE_MANAGED_FLOW_STEERING};
  attributes.raw_packet_caps = attributes.max_wq_type_rq = 0;
  attributes.tso_caps = {};
  attributes.rss_caps = {};
}

/// A profile that takes a feature away need not list all that is built on it.
void remove_dependent_features(ibv_device_attr_ex& attributes) {
  const auto lacks = [&](std::uint64_t flag) { return (attributes.device_cap_flags_ex & flag) == 0; };
  std::uint32_t on_demand = attributes.odp_caps.general_caps == 0 ? 0 : ~0U;
  if (attributes.orig_attr.atomic_cap == IBV_ATOMIC_NONE) on_demand &= ~IBV_ODP_SUPPORT_ATOMIC;
  if (attributes.orig_attr.max_srq == 0) on_demand &= ~IBV_ODP_SUPPORT_SRQ_RECV;
  auto& [rc, uc, ud] = attributes.odp_caps.per_transport_caps;
  for (std::uint32_t* operations : {&rc, &uc, &ud, &attributes.xrc_odp_caps}) *operations &= on_demand;
  if (lacks(IBV_DEVICE_XRC)) attributes.xrc_odp_caps = 0;
  if (lacks(IBV_DEVICE_MEM_WINDOW))
    attributes.device_cap_flags_ex &= ~std::uint64_t{IBV_DEVICE_MEM_WINDOW_TYPE_2B};
}

DeviceProfile read_device(const ProfileValue& value, std::size_t index) {
  DeviceProfile device = default_profile();
  ibv_device_attr_ex& attributes = device.attributes;
  device.name = format("soft{}", index);
  attributes.orig_attr.node_guid = htobe64(be64toh(attributes.orig_attr.node_guid) + index);

  value.apply(schema::device_fields(), &attributes, {key::name, key::ports, key::mlx5});
  if (const JsonNode* name = value.node.find(key::name)) device.name = read_name(value.member(*name));
  if (const JsonNode* mlx5 = value.node.find(key::mlx5)) {
    device.mlx5 = mlx5dv_context{};
    value.member(*mlx5).apply(schema::mlx5_fields(), &*device.mlx5, {});
  }
  if (const JsonNode* ports = value.node.find(key::ports)) {
    const ibv_port_attr own = device.ports.front();
    device.ports.clear();
    for (const ProfileValue& port : value.member(*ports).elements(max_ports))
      device.ports.push_back(read_port(port, own));
    if (device.ports.empty()) value.member(*ports).fail("is empty, but a device needs a port");
  }

  if (std::ranges::none_of(device.ports, is_ethernet)) remove_ethernet_features(attributes);
  remove_dependent_features(attributes);
  attributes.orig_attr.device_cap_flags = static_cast<unsigned>(attributes.device_cap_flags_ex);
  attributes.phys_port_cnt_ex = attributes.orig_attr.phys_port_cnt = device.ports.size();
  return device;
}

/// Does the work of a subnet manager. Soft ports are always up and on one subnet, while the ports that a
/// profile describes may have had no LID, or the same one on different subnets.
void assign_lids(std::vector<DeviceProfile>& devices) {
  std::vector<bool> taken(first_multicast_lid);
  taken[0] = true;
  std::vector<ibv_port_attr*> waiting;
  for (DeviceProfile& device : devices) {
    for (ibv_port_attr& port : device.ports) {
      if (is_ethernet(port)) continue;
      if (port.sm_lid == 0) port.sm_lid = 1;
      if (port.lid >= first_multicast_lid || taken[port.lid]) {
        waiting.push_back(&port);
      } else {
        taken[port.lid] = true;
      }
    }
  }
  std::uint16_t next = 0;
  for (ibv_port_attr* port : waiting) {
    while (taken[next]) ++next;
    port->lid = next++;
  }
}

std::vector<DeviceProfile> read_devices(const ProfileValue& profile) {
  // The version comes first: a newer format's keys would only be reported as unknown.
  if (const JsonNode* node = profile.node.find(key::version)) {
    const ProfileValue version = profile.member(*node);
    if (version.number() == 0 || version.number() > schema::version) {
      version.fail(
          format("is {}, but this release of Verbsmith reads version {}", version.number(), schema::version));
    }
  }
  profile.apply({}, nullptr, {key::version, key::driver, key::devices});
  const JsonNode* list = profile.node.find(key::devices);
  if (list == nullptr) return {default_profile()};

  std::vector<DeviceProfile> devices;
  for (const ProfileValue& value : profile.member(*list).elements(max_devices)) {
    DeviceProfile device = read_device(value, devices.size());
    if (std::ranges::count(devices, device.name, &DeviceProfile::name) != 0) {
      value.fail(format("has the name \"{}\", as an earlier device does", device.name));
    }
    devices.push_back(std::move(device));
  }
  assign_lids(devices);
  return devices;
}

}  // namespace

std::vector<DeviceProfile> parse_profile(std::string_view bytes, const std::string& origin) {
  try {
    const JsonNode root = parse_json(bytes);
    return read_devices({root, ""});
  } catch (const DocumentError& error) {
    // The problem quotes the file, which may hold anything.
    refuse(EINVAL, "profile {}, line {}: {}", support::printable(origin), error.line,
           support::printable(error.problem));
  }
}

}  // namespace verbsmith::soft
