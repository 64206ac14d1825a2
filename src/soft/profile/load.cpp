// Finds the profile that VERBSMITH_PROFILE names: a built-in one, or a file.
#include <cstdio>
#include <cstring>
#include <memory>

#include "soft/profile/profile.hpp"
#include "soft/refusal.hpp"
#include "support/environment.hpp"
#include "support/printable.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::size_t max_file_size = 1 << 20;

constexpr std::string_view infiniband_profile = R"({"devices": [{"ports": [{"link_layer": "InfiniBand"}]}]})";

/// Plausible values, chosen to show every capability. They were not read from a card.
constexpr std::string_view mlx5_profile = R"({"devices": [{
  "name": "mlx5_0",
  "fw_ver": "an illustration, not a real card",
  "atomic_cap": "HCA",
  "max_sge": 30, "max_sge_rd": 30, "max_srq_sge": 31,
  "tso_caps": {"max_tso": 262144},
  "ports": [{"active_mtu": 1024, "max_msg_sz": 1073741824}],
  "mlx5": {
    "flags": ["CQE_V1", "MPW_ALLOWED", "ENHANCED_MPW", "CQE_128B_COMP", "CQE_128B_PAD"],
    "cqe_comp_caps": {"max_num": 64, "supported_format": ["HASH", "CSUM", "CSUM_STRIDX"]},
    "sw_parsing_caps": {
      "sw_parsing_offloads": ["SW_PARSING", "SW_PARSING_CSUM", "SW_PARSING_LSO"],
      "supported_qpts": ["RAW_PACKET"]
    },
    "striding_rq_caps": {
      "min_single_stride_log_num_of_bytes": 6, "max_single_stride_log_num_of_bytes": 13,
      "min_single_wqe_log_num_of_strides": 3, "max_single_wqe_log_num_of_strides": 16,
      "supported_qpts": ["RAW_PACKET"]
    },
    "tunnel_offloads_caps": ["VXLAN", "GRE", "GENEVE"],
    "max_dynamic_bfregs": 1024,
    "max_clock_info_update_nsec": 1000000000,
    "flow_action_flags": ["ESP_AES_GCM"],
    "dc_odp_caps": ["SEND", "WRITE", "READ", "SRQ_RECV"]
  }
}]})";

[[noreturn]] void refuse_unreadable(const std::string& path) {
  const int code = errno;
  refuse(code, "profile {} cannot be read: {} (VERBSMITH_PROFILE takes a file, \"ib\" or \"mlx5\")",
         support::printable(path), std::strerror(code));
}

/// Reads no more than the limit, whatever the file claims: it may be a pipe or a device.
std::string read_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) refuse_unreadable(path);
  std::string bytes(max_file_size + 1, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (std::ferror(file.get()) != 0) refuse_unreadable(path);
  if (bytes.size() > max_file_size) {
    refuse(EFBIG, "profile {} goes on past byte {}: the limit is 1 MiB", support::printable(path),
           max_file_size);
  }
  return bytes;
}

}  // namespace

std::vector<DeviceProfile> load_profile(const std::string& name_or_path) {
  if (name_or_path == "ib") return parse_profile(infiniband_profile, name_or_path);
  if (name_or_path == "mlx5") return parse_profile(mlx5_profile, name_or_path);
  return parse_profile(read_file(name_or_path), name_or_path);
}

const std::vector<DeviceProfile>& device_profiles() {
  // Never destroyed: devices stay usable in other objects' destructors at exit.
  static const auto* const profiles = [] {
    const std::string choice(support::setting("VERBSMITH_PROFILE"));
    auto devices = choice.empty() ? std::vector{default_profile()} : load_profile(choice);
    return new std::vector<DeviceProfile>(std::move(devices));
  }();
  return *profiles;
}

}  // namespace verbsmith::soft
