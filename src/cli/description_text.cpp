// Writes devices for a person to read.
#include <algorithm>
#include <bit>

#include "cli/description.hpp"
#include "schema/schema.hpp"
#include "support/format.hpp"

namespace verbsmith::cli {
namespace {

using support::format;

/// A struct of rdma-core, read by the keys of the profile format.
struct Record {
  std::span<const schema::Field> fields;
  const void* values;

  std::string operator[](std::string_view key) const {
    return std::ranges::find(fields, key, &schema::Field::key)->text(values);
  }
};

/// Breaks a long value after its commas.
std::string row(std::string_view label, std::string_view value) {
  constexpr std::size_t label_width = 18;
  constexpr std::size_t value_width = 80 - label_width;
  std::string text = format("  {:{}}", label, label_width - 2);
  while (value.size() > value_width) {
    const std::size_t comma = value.rfind(", ", value_width - 1);
    if (comma == std::string_view::npos) break;
    text += format("{}\n{:{}}", value.substr(0, comma + 1), "", label_width);
    value.remove_prefix(comma + 2);
  }
  return format("{}{}\n", text, value);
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

std::string port_rows(std::size_t number, const PortDescription& description) {
  const ibv_port_attr& attributes = description.attributes;
  const Record port{schema::port_fields(), &attributes};
  const std::string lid = attributes.link_layer == IBV_LINK_LAYER_ETHERNET ? "" : ", LID " + port["lid"];
  std::string text = row(format("Port {}", number),
                         format("{}, {}{}, MTU {}{}, messages up to {}", port["state"], port["link_layer"],
                                lid, port["active_mtu"], rate(attributes), size(attributes.max_msg_sz)));
  for (const GidDescription& gid : description.gids) {
    text += row(format("  GID {}", gid.index), format("{} ({}{}{})", gid.address, gid.type,
                                                      gid.interface.empty() ? "" : " on ", gid.interface));
  }
  return text;
}

std::string limit_rows(const Record& device) {
  return row("QPs", format("{}, each with up to {} requests of {} SGEs", device["max_qp"],
                           device["max_qp_wr"], device["max_sge"])) +
         row("SRQs", format("{}, each with up to {} requests of {} SGEs", device["max_srq"],
                            device["max_srq_wr"], device["max_srq_sge"])) +
         row("CQs", format("{}, each with up to {} entries", device["max_cq"], device["max_cqe"])) +
         row("Memory",
             format("{} PDs, {} regions, {} windows", device["max_pd"], device["max_mr"], device["max_mw"])) +
         row("Reads, atomics",
             format("{} in flight a QP, atomics {}", device["max_qp_rd_atom"], device["atomic_cap"]));
}

std::string feature_rows(const Record& device, const ibv_device_attr_ex& attributes) {
  std::string text = row("Features", device["device_cap_flags"]);
  if (attributes.tso_caps.max_tso != 0) {
    text += row("TSO", format("up to {} on {}", size(attributes.tso_caps.max_tso),
                              device["tso_caps.supported_qpts"]));
  }
  if (attributes.raw_packet_caps != 0) text += row("Raw packets", device["raw_packet_caps"]);
  if (attributes.odp_caps.general_caps != 0)
    text += row("ODP on RC", device["odp_caps.per_transport_caps.rc_odp_caps"]);
  if (attributes.max_dm_size != 0) text += row("Device memory", size(attributes.max_dm_size));
  if (attributes.completion_timestamp_mask != 0) text += row("Timestamps", device["hca_core_clock"] + " kHz");
  return text;
}

std::string mlx5_rows(const mlx5dv_context& capabilities) {
  const Record mlx5{schema::mlx5_fields(), &capabilities};
  const mlx5dv_striding_rq_caps& strides = capabilities.striding_rq_caps;
  return "  mlx5 direct verbs\n" + row("  Flags", mlx5["flags"]) +
         row("  Compression", format("{} CQEs, formats {}", mlx5["cqe_comp_caps.max_num"],
                                     mlx5["cqe_comp_caps.supported_format"])) +
         row("  SW parsing", format("{} on {}", mlx5["sw_parsing_caps.sw_parsing_offloads"],
                                    mlx5["sw_parsing_caps.supported_qpts"])) +
         row("  Striding RQ",
             format("2^{} to 2^{} strides of 2^{} to 2^{} bytes on {}",
                    strides.min_single_wqe_log_num_of_strides, strides.max_single_wqe_log_num_of_strides,
                    strides.min_single_stride_log_num_of_bytes, strides.max_single_stride_log_num_of_bytes,
                    mlx5["striding_rq_caps.supported_qpts"])) +
         row("  Tunnels", mlx5["tunnel_offloads_caps"]) +
         row("  BlueFlame", mlx5["max_dynamic_bfregs"] + " dynamic registers") +
         row("  Clock info", format("good for {} ns", mlx5["max_clock_info_update_nsec"])) +
         row("  Flow actions", mlx5["flow_action_flags"]) + row("  ODP on DC", mlx5["dc_odp_caps"]);
}

std::string device_rows(const Description& description) {
  const Record device{schema::device_fields(), &description.attributes};
  std::string text = description.name + '\n';
  text += row("Firmware", device["fw_ver"]);
  text += row("Hardware", format("vendor {}, part {}, revision {}", device["vendor_id"],
                                 device["vendor_part_id"], device["hw_ver"]));
  text += row("GUID", device["node_guid"]);
  for (std::size_t index = 0; index < description.ports.size(); ++index)
    text += port_rows(index + 1, description.ports[index]);
  text += limit_rows(device) + feature_rows(device, description.attributes);
  return description.mlx5 ? text + mlx5_rows(*description.mlx5) : text;
}

}  // namespace

std::string to_text(std::span<const Description> devices) {
  std::string text = driver_name() == "soft"
                         ? "Driver: soft (in user space; reaches processes on this host)\n"
                         : "Driver: system (rdma-core)\n";
  for (const Description& device : devices) text += '\n' + device_rows(device);
  return devices.empty() ? text + "\nNo devices.\n" : text;
}

}  // namespace verbsmith::cli
