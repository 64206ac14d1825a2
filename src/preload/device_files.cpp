#include "preload/device_files.hpp"

#include <endian.h>
#include <net/if.h>

#include <array>
#include <charconv>
#include <cstring>
#include <memory>
#include <string_view>

#include "soft/soft.hpp"
#include "support/format.hpp"

namespace verbsmith::preload {
namespace {

namespace verbs = soft::verbs;
using support::format;
using Text = std::optional<std::string>;

/// Removes `prefix` from the front of `path`, if it is there.
bool take(std::string_view& path, std::string_view prefix) {
  if (!path.starts_with(prefix)) return false;
  path.remove_prefix(prefix.size());
  return true;
}

/// Removes `folder` and the number after it from the front of `path`, if they are there.
bool take_numbered(std::string_view& path, std::string_view folder, unsigned& number) {
  auto rest = path;
  if (!take(rest, folder)) return false;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
  if (error != std::errc{}) return false;
  path = rest.substr(end - rest.data());
  return true;
}

template <typename Predicate>
ibv_device* find_device(Predicate&& matches) {
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(verbs::get_device_list(nullptr),
                                                                  verbs::free_device_list);
  for (auto** device = list.get(); device != nullptr && *device != nullptr; ++device) {
    if (matches(**device)) return *device;  // the soft devices outlive the list
  }
  return nullptr;
}

std::string colon_groups(__be64 value) {
  const auto bits = be64toh(value);
  return format("{:04x}:{:04x}:{:04x}:{:04x}", bits >> 48, bits >> 32 & 0xffff, bits >> 16 & 0xffff,
                bits & 0xffff);
}

Text gid_attribute(ibv_context* context, unsigned port, std::string_view path) {
  unsigned index = 0;
  ibv_gid_entry entry{};
  const auto names_entry = [&](std::string_view folder) {
    return take_numbered(path, folder, index) && path.empty() &&
           verbs::query_gid_ex(context, port, index, &entry, 0, sizeof entry) == 0;
  };
  if (names_entry("gids/")) {
    return colon_groups(entry.gid.global.subnet_prefix) + ':' + colon_groups(entry.gid.global.interface_id);
  }
  if (names_entry("gid_attrs/types/"))
    return entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1";
  std::array<char, IF_NAMESIZE> interface{};
  if (names_entry("gid_attrs/ndevs/") && ::if_indextoname(entry.ndev_ifindex, interface.data()) != nullptr) {
    return interface.data();
  }
  return std::nullopt;
}

Text port_attribute(ibv_context* context, unsigned port, std::string_view path) {
  ibv_port_attr attributes{};
  auto* const oldest_layout = reinterpret_cast<_compat_ibv_port_attr*>(&attributes);
  if (port > UINT8_MAX || verbs::query_port(context, port, oldest_layout) != 0) return std::nullopt;
  if (path == "lid") return format("{:#x}", attributes.lid);
  if (path == "link_layer")
    return attributes.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand";
  if (path == "state") {
    constexpr std::array names{"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"};
    return format("{}: {}", static_cast<int>(attributes.state), names.at(attributes.state));
  }
  if (path == "phys_state") {
    constexpr std::array names{
        "<unknown>",         "Sleep",   "Polling", "Disabled", "PortConfigurationTraining", "LinkUp",
        "LinkErrorRecovery", "Phy Test"};
    return format("{}: {}", attributes.phys_state, names.at(attributes.phys_state));
  }
  if (unsigned index = 0; take_numbered(path, "pkeys/", index)) {
    __be16 key = 0;
    if (!path.empty() || verbs::query_pkey(context, port, static_cast<int>(index), &key) != 0)
      return std::nullopt;
    return format("{:#06x}", be16toh(key));
  }
  return gid_attribute(context, port, path);
}

Text device_attribute(ibv_context* context, std::string_view path) {
  if (unsigned port = 0; take_numbered(path, "ports/", port) && take(path, "/")) {
    return port_attribute(context, port, path);
  }
  ibv_device_attr attributes{};
  if (verbs::query_device(context, &attributes) != 0) return std::nullopt;
  if (path == "node_type") return "1: CA";
  if (path == "node_guid") return colon_groups(attributes.node_guid);
  if (path == "sys_image_guid") return colon_groups(attributes.sys_image_guid);
  if (path == "fw_ver") return attributes.fw_ver;
  return std::nullopt;
}

}  // namespace

bool is_device_node(const char* path) noexcept {
  std::string_view name = path == nullptr ? "" : path;
  return take(name, "/dev/infiniband/") &&
         find_device([&](const ibv_device& device) { return name == device.dev_name; }) != nullptr;
}

std::optional<std::string> read_attribute(const char* path) noexcept try {
  std::string_view rest = path == nullptr ? "" : path;
  if (!take(rest, "/sys/class/infiniband/")) return std::nullopt;
  auto* device =
      find_device([&](const ibv_device& device) { return take(rest, format("{}/", device.name)); });
  if (device == nullptr) return std::nullopt;
  const std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(verbs::open_device(device),
                                                                    verbs::close_device);
  const auto text = context ? device_attribute(context.get(), rest) : std::nullopt;
  return text ? Text(*text + '\n') : std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace verbsmith::preload
