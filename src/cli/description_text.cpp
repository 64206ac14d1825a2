// Writes devices for a person to read.
#include <algorithm>
#include <bit>

#include "cli/description.hpp"
#include "cli/terminal.hpp"
#include "schema/schema.hpp"
#include "support/format.hpp"
#include "support/printable.hpp"

namespace verbsmith::cli {
namespace {

using support::format;
using support::printable;

/// A struct of rdma-core, read by the keys of the profile format.
struct Record {
  std::span<const schema::Field> fields;
  const void* values;

  std::string operator[](std::string_view key) const {
    return printable(std::ranges::find(fields, key, &schema::Field::key)->text(values));
  }
};

constexpr std::size_t label_width = 20;

/// Breaks a long value after its commas.
std::string row(std::string_view label, std::string_view value) {
  return format("    {:{}}{}", label, label_width - 4, wrapped(value, label_width, ", "));
}

std::string section(std::string_view title, const std::string& rows) {
  return format("\n  {}\n{}", styled(Style::bold, title), rows);
}

/// With its thousands set apart.
std::string count(std::uint64_t number) {
  return number < 1000 ? std::to_string(number) : format("{},{:03}", count(number / 1000), number % 1000);
}

struct Term {
  bool applies;
  std::string_view words;
};

std::string listed(std::initializer_list<Term> terms) {
  std::string text;
  for (const Term& term : terms) {
    if (term.applies) text += format("{}{}", text.empty() ? "" : ", ", term.words);
  }
  return text.empty() ? "none" : text;
}

std::string size(std::uint64_t bytes) {
  constexpr const char* units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const int step = bytes == 0 ? 0 : std::countr_zero(bytes) / 10;
  return format("{} {}", bytes >> (10 * step), units[step]);
}

/// Empty for codes that name no rate.
std::string rate(const ibv_port_attr& port) {
  constexpr double lane_rates[] = {2.5, 5, 10, 10, 14, 25, 50, 100};
  constexpr int lanes[] = {1, 4, 8, 12, 2};
  const std::size_t speed = std::countr_zero(port.active_speed);
  const std::size_t width = std::countr_zero(port.active_width);
  if (speed >= std::size(lane_rates) || width >= std::size(lanes)) return "";
  return format(", {:g} Gb/s", lane_rates[speed] * lanes[width]);
}

std::string gid_row(const GidDescription& gid, std::size_t address_width, bool is_default) {
  return row(format("GID {}{}", gid.index, is_default ? " (default)" : ""),
             format("{:{}}  {}{}{}", gid.address, address_width, gid.type,
                    gid.interface.empty() ? "" : ", on ", printable(gid.interface)));
}

std::string port_rows(const PortDescription& description) {
  const ibv_port_attr& attributes = description.attributes;
  const Record port{schema::port_fields(), &attributes};
  const std::string state = to_string(static_cast<PortState>(attributes.state));
  std::string text = row("State", attributes.state == IBV_PORT_ACTIVE
                                      ? styled(Style::green, state)
                                      : styled(Style::red, state) + "; `verbsmith check` says what to do");
  text += row("Link", format("{}{}, MTU {}, messages up to {}", port["link_layer"], rate(attributes),
                             port["active_mtu"], size(attributes.max_msg_sz)));
  if (attributes.link_layer != IBV_LINK_LAYER_ETHERNET) {
    text += row("LID", format("{}, subnet manager at {}", port["lid"], port["sm_lid"]));
  }
  std::size_t width = 0;
  for (const GidDescription& gid : description.gids) width = std::max(width, gid.address.size());
  for (const GidDescription& gid : description.gids)
    text += gid_row(gid, width, gid.index == description.default_gid);
  return description.gids.empty() ? text + row("GIDs", "none") : text;
}

std::string limit_rows(const Description& description) {
  const ibv_device_attr& device = description.attributes.orig_attr;
  const std::optional<std::uint32_t> inlined = description.inline_limit;
  const auto queues = [](int number, int requests, int entries) {
    if (number == 0) return std::string("none");
    return format("{}, each with {} requests of {} SGEs", count(number), count(requests), entries);
  };
  return row("QPs", queues(device.max_qp, device.max_qp_wr, device.max_sge)) +
         row("Inline data", inlined ? format("{} bytes on an RC QP", count(*inlined))
                                    : "unknown, since no RC QP can be created") +
         row("SRQs", queues(device.max_srq, device.max_srq_wr, device.max_srq_sge)) +
         row("CQs", format("{}, each with {} entries", count(device.max_cq), count(device.max_cqe))) +
         row("CQ vectors", count(description.completion_vectors)) +
         row("Memory", format("{} PDs, {} regions, {} windows", count(device.max_pd), count(device.max_mr),
                              count(device.max_mw))) +
         row("Reads, atomics", format("{} in flight on each QP", device.max_qp_rd_atom));
}

std::string_view atomics(ibv_atomic_cap support) {
  if (support == IBV_ATOMIC_NONE) return "none";
  return support == IBV_ATOMIC_GLOB ? "atomic with the CPU and other devices too"
                                    : "atomic within this device";
}

std::string paging(const ibv_odp_caps& caps) {
  const auto& transports = caps.per_transport_caps;
  if ((caps.general_caps & IBV_ODP_SUPPORT) == 0) return "none";
  return listed({{transports.rc_odp_caps != 0, "RC"},
                 {transports.uc_odp_caps != 0, "UC"},
                 {transports.ud_odp_caps != 0, "UD"},
                 {(caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT) != 0, "the whole address space"}});
}

/// What a program would choose a device by, in words; then every flag by its name.
std::string feature_rows(const Record& record, const ibv_device_attr_ex& device) {
  using enum DeviceFeatures;
  const auto with = [&](DeviceFeatures feature) {
    return has(DeviceFeatures{device.device_cap_flags_ex}, feature);
  };
  const std::uint32_t tso = device.tso_caps.max_tso;
  return row("Queues", listed({{device.orig_attr.max_srq != 0, "SRQs"},
                               {with(xrc), "XRC"},
                               {device.orig_attr.max_mcast_grp != 0, "multicast"},
                               {device.tm_caps.max_num_tags != 0, "tag matching"},
                               {device.cq_mod_caps.max_cq_count != 0, "CQ moderation"}})) +
         row("Atomics", atomics(device.orig_attr.atomic_cap)) +
         row("Memory windows", listed({{with(memory_window), "type 1"},
                                       {with(memory_window_2a), "type 2A"},
                                       {with(memory_window_2b), "type 2B"}})) +
         row("Demand paging", paging(device.odp_caps)) +
         row("Device memory", device.max_dm_size != 0 ? size(device.max_dm_size) : "none") +
         row("Raw Ethernet",
             listed({{with(flow_steering), "flow steering"},
                     {with(raw_ip_checksum), "checksums"},
                     {(device.raw_packet_caps & IBV_RAW_PACKET_CAP_CVLAN_STRIPPING) != 0, "VLAN stripping"},
                     {device.rss_caps.supported_qpts != 0, "RSS"}})) +
         row("TSO", tso != 0 ? format("up to {} a request", size(tso)) : "none") +
         row("Timestamps",
             device.completion_timestamp_mask != 0
                 ? format("from a clock of {:g} MHz", static_cast<double>(device.hca_core_clock) / 1000)
                 : "none") +
         row("Flags", record["device_cap_flags"]);
}

std::string mlx5_rows(const mlx5dv_context& capabilities) {
  const Record mlx5{schema::mlx5_fields(), &capabilities};
  const mlx5dv_striding_rq_caps& strides = capabilities.striding_rq_caps;
  return row("Flags", mlx5["flags"]) +
         row("Compression", format("{} CQEs, formats {}", mlx5["cqe_comp_caps.max_num"],
                                   mlx5["cqe_comp_caps.supported_format"])) +
         row("SW parsing", format("{} on {}", mlx5["sw_parsing_caps.sw_parsing_offloads"],
                                  mlx5["sw_parsing_caps.supported_qpts"])) +
         row("Striding RQ",
             format("2^{} to 2^{} strides of 2^{} to 2^{} bytes on {}",
                    strides.min_single_wqe_log_num_of_strides, strides.max_single_wqe_log_num_of_strides,
                    strides.min_single_stride_log_num_of_bytes, strides.max_single_stride_log_num_of_bytes,
                    mlx5["striding_rq_caps.supported_qpts"])) +
         row("Tunnels", mlx5["tunnel_offloads_caps"]) +
         row("BlueFlame", mlx5["max_dynamic_bfregs"] + " dynamic registers") +
         row("Clock info", format("good for {} ns", mlx5["max_clock_info_update_nsec"])) +
         row("Flow actions", mlx5["flow_action_flags"]) + row("ODP on DC", mlx5["dc_odp_caps"]);
}

std::string device_rows(const Description& description) {
  const Record device{schema::device_fields(), &description.attributes};
  std::string text = styled(Style::bold, printable(description.name)) + '\n';
  text += row("Hardware", format("vendor {}, part {}, revision {}", device["vendor_id"],
                                 device["vendor_part_id"], device["hw_ver"]));
  text += row("Firmware", device["fw_ver"]) + row("GUID", device["node_guid"]);
  for (std::size_t index = 0; index < description.ports.size(); ++index)
    text += section(format("Port {}", index + 1), port_rows(description.ports[index]));
  text += section("Limits", limit_rows(description));
  text += section("Features", feature_rows(device, description.attributes));
  return description.mlx5 ? text + section("mlx5 direct verbs", mlx5_rows(*description.mlx5)) : text;
}

}  // namespace

std::string to_text(std::span<const Description> devices) {
  std::string text = driver_name() == "soft"
                         ? "Driver: soft (in user space; reaches processes on this host)\n"
                         : "Driver: system (rdma-core)\n";
  for (const Description& device : devices) text += '\n' + device_rows(device);
  return devices.empty() ? text + "\nNo devices; `verbsmith check` says why.\n" : text;
}

}  // namespace verbsmith::cli
