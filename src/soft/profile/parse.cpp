// Turns a profile into devices, and settles the values that depend on each other.
#include <endian.h>

#include <algorithm>
#include <utility>

#include "soft/profile/devinfo.hpp"
#include "soft/profile/features.hpp"
#include "soft/profile/profile.hpp"
#include "soft/profile/values.hpp"
#include "soft/refusal.hpp"
#include "support/printable.hpp"

namespace verbsmith::soft {
namespace {

namespace key = schema::key;
using support::format;

constexpr std::size_t max_ports = 8;
constexpr std::uint32_t max_completion_vectors = 4096;
constexpr std::uint16_t first_multicast_lid = 0xc000;

bool is_ethernet(const ibv_port_attr& port) { return port.link_layer == IBV_LINK_LAYER_ETHERNET; }

/// The keys, with what they mean in one version of the format.
struct Dialect {
  explicit Dialect(unsigned format_version)
      : version(format_version),
        device(joined(schema::device_fields(), schema::other_device_fields())),
        port(joined(schema::port_fields(), schema::other_port_fields())),
        mlx5(joined(schema::mlx5_fields(), schema::other_mlx5_fields())) {
    if (version >= 2) return;
    std::ranges::find(port, "state", &schema::Field::key)->effect = schema::Effect::none;
    std::ranges::find(device, "packet_pacing_caps.qp_rate_limit_min", &schema::Field::key)->effect =
        schema::Effect::limit;
  }

  static std::vector<schema::Field> joined(std::span<const schema::Field> first,
                                           std::span<const schema::Field> second) {
    std::vector fields(first.begin(), first.end());
    fields.insert(fields.end(), second.begin(), second.end());
    return fields;
  }

  unsigned version;
  std::vector<schema::Field> device;
  std::vector<schema::Field> port;
  std::vector<schema::Field> mlx5;
};

/// A file whose `state` was edited still has the `phys_state` of the other one.
void settle_physical_state(ibv_port_attr& port) {
  constexpr std::uint8_t polling = 2;
  constexpr std::uint8_t link_up = 5;
  if (port.state > IBV_PORT_DOWN) {
    port.phys_state = link_up;
  } else if (port.phys_state == link_up) {
    port.phys_state = polling;
  }
}

/// With no `gid_tbl_len`, the table grows to hold the rows.
std::optional<GidShape> read_port_gids(const ProfileValue& value, ibv_port_attr& port) {
  const JsonNode* gids = value.node.find(key::gids);
  if (gids == nullptr) return std::nullopt;
  const bool has_length = value.node.find("gid_tbl_len") != nullptr;
  auto shape = read_gid_shape(value.member(*gids), has_length ? port.gid_tbl_len : max_gid_slots);
  if (!is_ethernet(port)) return std::nullopt;
  if (shape && !shape->empty() && std::cmp_greater_equal(shape->back().index, port.gid_tbl_len))
    port.gid_tbl_len = max_gid_slots;
  return shape;
}

void add_port(DeviceProfile& device, const ProfileValue& value, ibv_port_attr port, const Dialect& dialect) {
  port.flags = 0;
  if (dialect.version >= 2 && value.node.find("gid_tbl_len") != nullptr) port.gid_tbl_len = max_gid_slots;
  value.apply(dialect.port, &port, {key::gids});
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
  settle_physical_state(port);
  device.gid_shapes.push_back(dialect.version >= 2 ? read_port_gids(value, port) : std::nullopt);
  device.ports.push_back(port);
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

/// The device with the two structs' members side by side, and the two copies of its flags in one list.
JsonNode with_one_struct(const ProfileValue& value) {
  JsonNode device = value.node;
  if (const JsonNode* inner = value.node.find(key::orig_attr)) {
    if (inner->kind != JsonNode::Kind::object) value.member(*inner).fail_expecting("an object");
    std::erase_if(device.children, [](const JsonNode& child) { return child.key == key::orig_attr; });
    for (const JsonNode& child : inner->children) {
      if (value.node.find(child.key) != nullptr) value.member(child).fail("is in orig_attr too");
      device.children.push_back(child);
    }
  }
  constexpr std::string_view copies[] = {"device_cap_flags", "device_cap_flags_ex"};
  if (device.find(copies[0]) == nullptr || device.find(copies[1]) == nullptr) return device;
  JsonNode flags = JsonNode::empty_list(device.find(copies[0])->line);
  for (const std::string_view name : copies) {
    const auto copy = std::ranges::find(device.children, name, &JsonNode::key);
    if (copy->kind == JsonNode::Kind::array) {
      flags.children.insert(flags.children.end(), copy->children.begin(), copy->children.end());
    } else {
      flags.children.push_back(*copy);
    }
    device.children.erase(copy);
  }
  device.put(copies[0], std::move(flags));
  return device;
}

/// `ports` decides. Without it, there are `phys_port_cnt` default ones.
void read_ports(DeviceProfile& device, const ProfileValue& value, const Dialect& dialect) {
  ibv_device_attr_ex& attributes = device.attributes;
  const ibv_port_attr own = device.ports.front();
  if (const JsonNode* ports = value.node.find(key::ports)) {
    device.ports.clear();
    for (const ProfileValue& port : value.member(*ports).elements(max_ports))
      add_port(device, port, own, dialect);
    if (device.ports.empty()) value.member(*ports).fail("is empty, but a device needs a port");
  } else {
    const std::size_t count =
        std::max<std::size_t>(attributes.orig_attr.phys_port_cnt, attributes.phys_port_cnt_ex);
    if (count == 0 || count > max_ports)
      value.fail(format("has a phys_port_cnt of {}, but that must be 1 to {}", count, max_ports));
    device.ports.assign(count, own);
  }
  attributes.phys_port_cnt_ex = attributes.orig_attr.phys_port_cnt = device.ports.size();
}

/// What a device has beside its structs.
void read_unlisted_limits(DeviceProfile& device, const ProfileValue& value) {
  if (const JsonNode* size = value.node.find(key::max_inline_data))
    device.max_inline_data = std::min<std::uint64_t>(device.max_inline_data, value.member(*size).number());
  if (const JsonNode* node = value.node.find(key::num_comp_vectors)) {
    const ProfileValue vectors = value.member(*node);
    if (vectors.number() == 0) vectors.fail_expecting("1 or more");
    device.completion_vectors = std::min<std::uint64_t>(vectors.number(), max_completion_vectors);
  }
}

DeviceProfile read_device(const ProfileValue& given, std::size_t index, const Dialect& dialect) {
  DeviceProfile device = default_profile();
  ibv_device_attr_ex& attributes = device.attributes;
  device.name = format("soft{}", index);
  attributes.orig_attr.node_guid = htobe64(be64toh(attributes.orig_attr.node_guid) + index);
  attributes.phys_port_cnt_ex = 0;

  const JsonNode members = with_one_struct(given);
  const ProfileValue value{members, given.path};
  value.apply(dialect.device, &attributes,
              {key::name, key::ports, key::mlx5, key::max_inline_data, key::num_comp_vectors});
  if (const JsonNode* name = value.node.find(key::name)) device.name = read_name(value.member(*name));
  if (const JsonNode* mlx5 = value.node.find(key::mlx5)) {
    device.mlx5 = mlx5dv_context{};
    value.member(*mlx5).apply(dialect.mlx5, &*device.mlx5, {});
  }
  read_unlisted_limits(device, value);
  read_ports(device, value, dialect);
  remove_dependent_features(device, dialect.version);
  return device;
}

/// Does the work of a subnet manager. Active soft ports are all on one subnet, while the ports that a
/// profile describes may have had no LID, or the same one on different subnets.
void assign_lids(std::vector<DeviceProfile>& devices) {
  std::vector<bool> taken(first_multicast_lid);
  taken[0] = true;
  std::vector<ibv_port_attr*> waiting;
  for (DeviceProfile& device : devices) {
    for (ibv_port_attr& port : device.ports) {
      if (is_ethernet(port) || port.state != IBV_PORT_ACTIVE) continue;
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

unsigned read_version(const ProfileValue& profile) {
  const JsonNode* node = profile.node.find(key::version);
  if (node == nullptr) return 1;
  const ProfileValue version = profile.member(*node);
  if (version.number() == 0 || version.number() > schema::version) {
    version.fail(format("is {}, but this release of Verbsmith reads versions 1 to {}", version.number(),
                        schema::version));
  }
  return version.number();
}

std::vector<DeviceProfile> read_devices(const ProfileValue& profile) {
  // The version comes first: a newer format's keys would only be reported as unknown.
  const Dialect dialect(read_version(profile));
  profile.apply({}, nullptr, {key::version, key::driver, key::devices});
  const JsonNode* list = profile.node.find(key::devices);
  if (list == nullptr) return {default_profile()};

  std::vector<DeviceProfile> devices;
  for (const ProfileValue& value : profile.member(*list).elements(max_profile_devices)) {
    DeviceProfile device = read_device(value, devices.size(), dialect);
    if (std::ranges::count(devices, device.name, &DeviceProfile::name) != 0) {
      value.fail(format("has the name \"{}\", as an earlier device does", device.name));
    }
    devices.push_back(std::move(device));
  }
  assign_lids(devices);
  return devices;
}

JsonNode read_document(std::string_view bytes, std::vector<std::string>& notes) {
  std::string text = decode_text(bytes);
  if (is_devinfo(text)) return parse_devinfo(std::move(text), notes);
  try {
    return parse_json(text);
  } catch (const DocumentError& error) {
    if (text.find('{') != std::string::npos || !error.problem.starts_with("not valid JSON")) throw;
    throw DocumentError{error.line,
                        "not valid JSON, nor the output of `ibv_devinfo -v`: no line has \"hca_id:\""};
  }
}

[[noreturn]] void refuse_document(const DocumentError& error, const std::string& origin) {
  // The problem quotes the file, which may hold anything.
  refuse(EINVAL, "profile {}, line {}: {}", support::printable(origin), error.line,
         support::printable(error.problem));
}

}  // namespace

std::vector<DeviceProfile> parse_profile(std::string_view bytes, const std::string& origin) {
  try {
    std::vector<std::string> notes;
    const JsonNode root = read_document(bytes, notes);
    return read_devices({root, ""});
  } catch (const DocumentError& error) {
    refuse_document(error, origin);
  }
}

std::string profile_as_json(std::string_view bytes, const std::string& origin,
                            std::vector<std::string>& notes) {
  try {
    JsonNode root = read_document(bytes, notes);
    read_devices({root, ""});  // what is printed must load
    if (root.find(key::version) == nullptr) {
      const std::string json = write_json(root);
      if (json.find("\"gids\":") != std::string::npos || json.find("\"state\":") != std::string::npos)
        notes.emplace_back("with no version, gids and state have no effect: add \"version\": 2");
      root.put(key::version, JsonNode::of_number(1, root.line));
      std::ranges::rotate(root.children, root.children.end() - 1);
    }
    return write_json(root);
  } catch (const DocumentError& error) {
    refuse_document(error, origin);
  }
}

}  // namespace verbsmith::soft
