// What an EFA card announces: what its profile has, without what the card lacks.
#include "card/efa/session.hpp"
#include "soft/engine/efa_network.hpp"

namespace verbsmith::card {
namespace {

constexpr std::uint32_t amazon = 0x1d0f;
constexpr std::uint32_t second_generation = 0xefa1;
constexpr int most_completions = 1 << 15;  // half of what a doorbell can count

// The figures are those of UCX's mock of an EFA device, in contrib/ibmock/config.c. That has a GUID of zero,
// but here the port's GID comes from it.
std::vector<DeviceProfile> default_efa() {
  DeviceProfile device = default_profile();
  ibv_device_attr& limits = device.attributes.orig_attr;
  std::strcpy(limits.fw_ver, "0.0.0.0");
  limits.max_mr_size = std::uint64_t{96} << 30;
  limits.max_cq = 512;
  limits.max_pd = 256;
  limits.max_ah = 1024;
  return {device};
}

// These are the members that the kernel's efa driver fills in.
ibv_device_attr limits_of_efa(const ibv_device_attr& from, std::size_t devices) {
  // A local key has 24 bits. The key table of all devices keeps some indices back, beside those in use.
  constexpr int most_keys = (1 << 16) - 2048;
  constexpr int most_addresses = 1 << 15;
  // libefa takes only its maker's parts.
  const bool is_efa = from.vendor_id == amazon;
  const auto ring_size = [](int wanted, int most) {
    return static_cast<int>(std::bit_floor<unsigned>(std::min(wanted, most)));
  };
  ibv_device_attr to{.node_guid = from.node_guid,
                     .sys_image_guid = from.sys_image_guid,
                     .max_mr_size = from.max_mr_size,
                     .page_size_cap = from.page_size_cap,
                     .vendor_id = amazon,
                     .vendor_part_id = is_efa ? from.vendor_part_id : second_generation,
                     .hw_ver = is_efa ? from.hw_ver : second_generation,
                     .max_qp = std::min<int>(from.max_qp, efa_network::indices),
                     .max_qp_wr = ring_size(from.max_qp_wr, efa::most_sends),
                     .max_sge = std::min<int>(from.max_sge, efa::most_buffers_a_send),
                     .max_sge_rd = 1,
                     .max_cq = from.max_cq,
                     .max_cqe = ring_size(from.max_cqe, most_completions),
                     .max_mr = std::min(from.max_mr, most_keys / static_cast<int>(devices)),
                     .max_pd = from.max_pd,
                     .max_ah = std::min(from.max_ah, most_addresses),
                     .max_pkeys = 1,
                     .phys_port_cnt = 1};
  std::ranges::copy(from.fw_ver, to.fw_ver);
  return to;
}

ibv_port_attr port_of_efa(const ibv_port_attr& from) {
  return {.state = from.state,
          .max_mtu = from.max_mtu,
          .active_mtu = from.active_mtu,
          .gid_tbl_len = 1,
          .max_msg_sz = std::min(from.max_msg_sz, efa::longest_message),
          .pkey_tbl_len = 1,
          .lmc = 1,
          .max_vl_num = 1,
          .active_width = from.active_width,
          .active_speed = from.active_speed,
          .phys_state = from.phys_state,
          .link_layer = IBV_LINK_LAYER_UNSPECIFIED};
}

std::vector<DeviceProfile> efa_profiles() {
  auto devices = profiles_for(efa_card, default_efa);
  for (DeviceProfile& device : devices) {
    device = {.name = device.name,
              .attributes = {.orig_attr = limits_of_efa(device.attributes.orig_attr, devices.size()),
                             .phys_port_cnt_ex = 1},
              .ports = {port_of_efa(device.ports.front())},
              .max_inline_data = std::min(device.max_inline_data, efa::most_inline_data),
              .completion_vectors = device.completion_vectors};
  }
  return devices;
}

}  // namespace

const Card efa_card{.name = "efa",
                    .kernel_driver = "efa",
                    .node_type = "7: unspecified",
                    .profiles = efa_profiles,
                    .open = [](Device& device) -> std::unique_ptr<Session> {
                      return std::make_unique<efa::EfaSession>(device);
                    }};

}  // namespace verbsmith::card
