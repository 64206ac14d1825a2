// Profiles, as JSON and as the output of ibv_devinfo.
#include "soft/profile/profile.hpp"

#include "fuzz/fuzz.hpp"
#include "schema/schema.hpp"
#include "soft/engine/gid_table.hpp"
#include "soft/refusal.hpp"

using namespace verbsmith::soft;
using verbsmith::fuzz::require;

namespace {

void check_device(const DeviceProfile& device) {
  const DeviceProfile own = default_profile();
  const ibv_device_attr& found = device.attributes.orig_attr;
  require(found.max_sge >= 0 && found.max_sge <= own.attributes.orig_attr.max_sge &&
              device.max_inline_data <= own.max_inline_data,
          "a limit is never raised");
  require((device.attributes.device_cap_flags_ex & ~own.attributes.device_cap_flags_ex) == 0,
          "a feature is never added");
  require(found.phys_port_cnt != 0 && found.phys_port_cnt == device.ports.size(), "a device has its ports");
  for (std::size_t port = 0; port < device.gid_shapes.size(); ++port) {
    const auto table = fill_gid_table(device.ports.at(port), device.gid_shapes[port], {}, {});
    require(!table.empty() && std::ssize(table) <= device.ports[port].gid_tbl_len,
            "the GIDs fit their table");
  }
}

bool is_same_device(const DeviceProfile& one, const DeviceProfile& other) {
  const auto is_same = [&](const verbsmith::schema::Field& field) {
    return field.text(&one.attributes) == field.text(&other.attributes);
  };
  return one.name == other.name && one.gid_shapes == other.gid_shapes &&
         std::ranges::equal(one.ports, other.ports, {}, &ibv_port_attr::state, &ibv_port_attr::state) &&
         std::ranges::all_of(verbsmith::schema::device_fields(), is_same);
}

}  // namespace

VERBSMITH_FUZZ {
  std::vector<DeviceProfile> devices;
  try {
    devices = parse_profile(input.text(), "input");
  } catch (const Refusal& refusal) {
    require(refusal.detail.starts_with("profile input, line "), "a refusal names the place");
    return;
  }
  std::ranges::for_each(devices, check_device);
  std::vector<std::string> notes;
  const std::string json = profile_as_json(input.text(), "input", notes);
  require(std::ranges::equal(devices, parse_profile(json, "output"), is_same_device),
          "the JSON loads as the same devices");
}
