#include "preload/device_files.hpp"

#include <endian.h>
#include <net/if.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <iterator>
#include <memory>
#include <span>
#include <system_error>

#include "preload/counter_files.hpp"
#include "preload/emulated_card.hpp"
#include "schema/schema.hpp"
#include "soft/frontend/ibverbs/handles.hpp"
#include "soft/race_detector.hpp"
#include "soft/runtime/guards.hpp"
#include "soft/soft.hpp"
#include "support/device_tree.hpp"
#include "support/format.hpp"

namespace verbsmith::preload {
namespace {

namespace tree = support::device_tree;
namespace verbs = soft::verbs;
using soft::DeviceHandle;
using support::format;
using Nodes = std::vector<Node>;

// The kernel's numbers for a miscellaneous device.
constexpr unsigned misc_major = 10;
constexpr unsigned cm_minor = 121;

Node live_file(std::string name, std::function<std::string()> line) {
  return {std::move(name), S_IFREG, [line = std::move(line)] { return line() + '\n'; }};
}

Node file(std::string name, const std::string& line) {
  return live_file(std::move(name), [line] { return line; });
}

Node link_to(std::string name, const std::string& target) {
  return {std::move(name), S_IFLNK, [target] { return target; }};
}

Node folder(std::string name, std::function<Nodes()> children) {
  return {std::move(name), S_IFDIR, nullptr, std::move(children)};
}

Node folder_of(std::string name, const Node& child) {
  return folder(std::move(name), [child] { return Nodes{child}; });
}

/// A folder with a file for each slot of a table.
Node table(std::string name, int slots, const std::function<std::string(int)>& line) {
  return folder(std::move(name), [=] {
    Nodes files;
    files.reserve(slots);
    for (int slot = 0; slot < slots; ++slot)
      files.push_back(live_file(std::to_string(slot), [=] { return line(slot); }));
    return files;
  });
}

// Devices and ports are read from the engine, not with verbs: a look at a folder must not count as a call
// for the fault rules, nor start a capture.

/// One node for each device that is present.
Nodes for_devices(Node (*make)(DeviceHandle*)) {
  std::vector<DeviceHandle*> present;
  {
    const soft::race_detector::Hidden hidden;
    emulated_card();
    auto& all = DeviceHandle::all();
    const soft::ControlGuard guard;
    for (auto& handle : all) {
      if (!handle.device.is_removed()) present.push_back(&handle);
    }
  }
  Nodes nodes(present.size());
  std::ranges::transform(present, nodes.begin(), make);
  return nodes;
}

ibv_port_attr attributes_of(DeviceHandle* device, unsigned port) {
  const soft::race_detector::Hidden hidden;
  const soft::ControlGuard guard;
  return device->device.port(port).attributes();
}

/// The same once the environment's fault rules, which may hold the port down, are in force.
ibv_port_attr attributes_under_faults(DeviceHandle* device, unsigned port) {
  verbs::free_device_list(verbs::get_device_list(nullptr));
  return attributes_of(device, port);
}

auto open_context(DeviceHandle* device) {
  verbs::free_device_list(verbs::get_device_list(nullptr));
  std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(verbs::open_device(device),
                                                              verbs::close_device);
  if (!context) throw std::system_error(errno, std::generic_category());
  return context;
}

std::string colon_groups(__be64 value) {
  const auto bits = be64toh(value);
  return format("{:04x}:{:04x}:{:04x}:{:04x}", bits >> 48, bits >> 32 & 0xffff, bits >> 16 & 0xffff,
                bits & 0xffff);
}

std::string gid_line(DeviceHandle* device, unsigned port, int slot) {
  ibv_gid gid{};
  if (verbs::query_gid(open_context(device).get(), port, slot, &gid) != 0)
    throw std::system_error(EIO, std::generic_category());
  return colon_groups(gid.global.subnet_prefix) + ':' + colon_groups(gid.global.interface_id);
}

std::string pkey_line(DeviceHandle* device, unsigned port, int slot) {
  __be16 key = 0;
  if (verbs::query_pkey(open_context(device).get(), port, slot, &key) != 0)
    throw std::system_error(EIO, std::generic_category());
  return format("{:#06x}", be16toh(key));
}

std::string gid_type(const ibv_gid_entry& entry) {
  return entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1";
}

std::string gid_interface(const ibv_gid_entry& entry) {
  std::array<char, IF_NAMESIZE> name{};
  return ::if_indextoname(entry.ndev_ifindex, name.data()) == nullptr ? "" : name.data();
}

/// The kernel has a file for an empty slot too, whose `read` fails. Ours cannot fail so late, and is left
/// out.
Node gid_attribute(std::string name, DeviceHandle* device, unsigned port,
                   std::string (*describe)(const ibv_gid_entry&)) {
  return folder(std::move(name), [=] {
    const auto context = open_context(device);
    // One call for all: UCX opens a file for each slot, and asking about an empty slot is slow.
    std::vector<ibv_gid_entry> entries;
    for (unsigned each = 1; each <= device->device.limits().phys_port_cnt; ++each)
      entries.resize(entries.size() + attributes_of(device, each).gid_tbl_len);
    const ssize_t count =
        verbs::query_gid_table(context.get(), entries.data(), entries.size(), 0, sizeof(ibv_gid_entry));
    Nodes files;
    for (const ibv_gid_entry& entry : std::span(entries).first(std::max<ssize_t>(count, 0))) {
      if (entry.port_num != port) continue;
      if (const auto line = describe(entry); !line.empty())
        files.push_back(file(std::to_string(entry.gid_index), line));
    }
    return files;
  });
}

const char* pick(std::span<const char* const> names, std::size_t index, const char* otherwise) {
  return index < names.size() ? names[index] : otherwise;
}

std::string state_line(const ibv_port_attr& port) {
  constexpr std::array names{"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"};
  return format("{}: {}", static_cast<int>(port.state), pick(names, port.state, "UNKNOWN"));
}

std::string physical_state_line(const ibv_port_attr& port) {
  constexpr std::array names{
      "<unknown>",         "Sleep",   "Polling", "Disabled", "PortConfigurationTraining", "LinkUp",
      "LinkErrorRecovery", "Phy Test"};
  return format("{}: {}", port.phys_state, pick(names, port.phys_state, names[0]));
}

std::string rate_line(const ibv_port_attr& port) {
  constexpr std::array widths{"1X", "4X", "8X", "12X", "2X"};
  constexpr std::array speeds{"SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR"};
  const unsigned tenths = schema::port_speed(port);
  return format("{}{} Gb/sec ({} {})", tenths / 10, tenths % 10 == 0 ? "" : ".5",
                pick(widths, std::countr_zero(port.active_width), "0X"),
                pick(speeds, std::countr_zero(port.active_speed), "SDR"));
}

Nodes port_files(DeviceHandle* device, unsigned port) {
  const ibv_port_attr attributes = attributes_of(device, port);
  Nodes files{
      file("cap_mask", format("{:#010x}", attributes.port_cap_flags)),
      folder("gid_attrs",
             [=] {
               return Nodes{gid_attribute("ndevs", device, port, gid_interface),
                            gid_attribute("types", device, port, gid_type)};
             }),
      table("gids", attributes.gid_tbl_len, [=](int slot) { return gid_line(device, port, slot); }),
      file("lid", format("{:#x}", attributes.lid)),
      file("lid_mask_count", std::to_string(attributes.lmc)),
      file("link_layer",
           pick(std::array{"Unknown", "InfiniBand", "Ethernet"}, attributes.link_layer, "Unknown")),
      live_file("phys_state", [=] { return physical_state_line(attributes_under_faults(device, port)); }),
      table("pkeys", attributes.pkey_tbl_len, [=](int slot) { return pkey_line(device, port, slot); }),
      file("rate", rate_line(attributes)),
      file("sm_lid", format("{:#x}", attributes.sm_lid)),
      file("sm_sl", std::to_string(attributes.sm_sl)),
      live_file("state", [=] { return state_line(attributes_under_faults(device, port)); }),
  };
  std::ranges::move(counter_folders(device->device.name(), port), std::back_inserter(files));
  return files;
}

Nodes port_folders(DeviceHandle* device) {
  Nodes ports;
  for (unsigned port = 1; port <= device->device.limits().phys_port_cnt; ++port)
    ports.push_back(folder(std::to_string(port), [=] { return port_files(device, port); }));
  return ports;
}

/// A bus has 32 slots, so further devices become further functions.
std::string pci_address(const DeviceHandle* device) {
  const int index = device->device.index();
  return format("{}:{:02x}.{}", tree::pci_bus, index % 32, index / 32);
}

/// From /sys.
std::string pci_path(const DeviceHandle* device) {
  return format("devices/pci{}/{}", tree::pci_bus, pci_address(device));
}

Node link_to_parent(const DeviceHandle* device) {
  return link_to("device", "../../../" + pci_address(device));
}

Nodes device_files(DeviceHandle* device) {
  const ibv_device_attr& limits = device->device.limits();
  return {
      link_to_parent(device),
      file("fw_ver", limits.fw_ver),
      file("hca_type", emulated_card() != nullptr ? "Verbsmith emulated card" : "Verbsmith soft device"),
      file("hw_rev", format("{:x}", limits.hw_ver)),
      file("node_desc", format("Verbsmith {}", device->device.name())),
      file("node_guid", colon_groups(limits.node_guid)),
      file("node_type", emulated_card() != nullptr ? emulated_card()->node_type : "1: CA"),
      folder("ports", [=] { return port_folders(device); }),
      file("sys_image_guid", colon_groups(limits.sys_image_guid)),
      file("uevent", "NAME=" + device->device.name()),
  };
}

dev_t number_of(const DeviceHandle* device) {
  return makedev(tree::verbs_major, tree::first_verbs_minor + device->device.index());
}

Nodes verbs_device_files(DeviceHandle* device) {
  const dev_t number = number_of(device);
  return {
      file("abi_version", "1"),
      file("dev", format("{}:{}", major(number), minor(number))),
      link_to_parent(device),
      file("ibdev", device->device.name()),
  };
}

/// Without its newline; empty if there is no such file.
std::string first_line_of(const char* path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> stream(std::fopen(path, "re"), std::fclose);
  std::array<char, 4096> line{};
  if (!stream || std::fgets(line.data(), line.size(), stream.get()) == nullptr) return "";
  return {line.data(), std::strcspn(line.data(), "\n")};
}

Nodes pci_files(DeviceHandle* device) {
  const ibv_device_attr& limits = device->device.limits();
  // Mellanox's cards give verbs their IEEE identifier, and other makers' their PCI one.
  const unsigned vendor = limits.vendor_id == 0x02c9 ? 0x15b3 : limits.vendor_id & 0xffff;
  const bool is_ethernet = attributes_of(device, 1).link_layer == IBV_LINK_LAYER_ETHERNET;
  const bool has_numa = ::access("/sys/devices/system/node/node0", F_OK) == 0;
  Nodes files{
      file("class", is_ethernet ? "0x020000" : "0x020700"),
      file("device", format("{:#06x}", limits.vendor_part_id & 0xffff)),
      folder_of("infiniband", folder(device->name, [=] { return device_files(device); })),
      folder_of("infiniband_verbs", folder(device->dev_name, [=] { return verbs_device_files(device); })),
      file("numa_node", has_numa ? "0" : "-1"),
      file("uevent", "PCI_SLOT_NAME=" + pci_address(device)),
      file("vendor", format("{:#06x}", vendor)),
  };
  if (const card::Card* card = emulated_card()) {
    // libibverbs chooses the provider by the first, and libfabric by the second.
    files.push_back(file("modalias", format("pci:v{:08X}d{:08X}sv{:08X}sd00000000bc02sc{:02X}i00", vendor,
                                            limits.vendor_part_id & 0xffff, vendor, is_ethernet ? 0 : 7)));
    files.push_back(link_to("driver", format("../drivers/{}", card->kernel_driver)));
  }
  if (has_numa) {
    files.push_back(
        live_file("local_cpulist", [] { return first_line_of("/sys/devices/system/node/node0/cpulist"); }));
    files.push_back(
        live_file("local_cpus", [] { return first_line_of("/sys/devices/system/node/node0/cpumap"); }));
  }
  return files;
}

Nodes pci_devices() {
  Nodes nodes = for_devices(
      [](DeviceHandle* device) { return folder(pci_address(device), [=] { return pci_files(device); }); });
  // The kernel has this folder in /sys/bus/pci, which is the machine's.
  if (const card::Card* card = emulated_card())
    nodes.push_back(folder_of("drivers", folder(card->kernel_driver, [] { return Nodes(); })));
  return nodes;
}

Nodes pci_links() {
  return for_devices(
      [](DeviceHandle* device) { return link_to(pci_address(device), "../../../" + pci_path(device)); });
}

Nodes device_links() {
  return for_devices([](DeviceHandle* device) {
    return link_to(device->name, format("../../{}/infiniband/{}", pci_path(device), device->device.name()));
  });
}

Nodes verbs_device_links() {
  Nodes nodes = for_devices([](DeviceHandle* device) {
    return link_to(device->dev_name, "../../" + pci_path(device) + "/infiniband_verbs/" + device->dev_name);
  });
  nodes.push_back(file("abi_version", "6"));
  return nodes;
}

Nodes device_nodes() {
  Nodes nodes = for_devices([](DeviceHandle* device) {
    return Node{.name = device->dev_name, .type = S_IFCHR, .device = number_of(device)};
  });
  // Earlier releases named the nodes so, and scripts may test for them.
  const Nodes aliases = for_devices([](DeviceHandle* device) {
    return Node{.name = format("verbsmith{}", device->device.index()),
                .type = S_IFCHR,
                .device = number_of(device),
                .is_listed = false};
  });
  nodes.insert(nodes.end(), aliases.begin(), aliases.end());
  nodes.push_back({.name = "rdma_cm", .type = S_IFCHR, .device = makedev(misc_major, cm_minor)});
  return nodes;
}

}  // namespace

std::optional<Node> find_root(std::string_view path) {
  const std::string name(path.substr(path.rfind('/') + 1));
  if (path == tree::devices) return folder(name, device_links);
  if (path == tree::verbs_devices) return folder(name, verbs_device_links);
  if (path == tree::nodes) return folder(name, device_nodes);
  if (path == tree::pci_root) return folder(name, pci_devices);
  if (path == "/sys/class/misc/rdma_cm")
    return folder_of(name, file("dev", format("{}:{}", misc_major, cm_minor)));
  if (name.starts_with(tree::pci_bus) && path == "/sys/bus/pci/devices/" + name) {
    for (Node& link : pci_links()) {
      if (link.name == name) return std::move(link);
    }
  }
  return std::nullopt;
}

bool is_above_root(std::string_view path) noexcept {
  constexpr std::array folders{"/dev",
                               "/sys",
                               "/sys/bus",
                               "/sys/bus/pci",
                               "/sys/bus/pci/devices",
                               "/sys/class",
                               "/sys/class/misc",
                               "/sys/devices"};
  return std::ranges::count(folders, path) != 0;
}

}  // namespace verbsmith::preload
