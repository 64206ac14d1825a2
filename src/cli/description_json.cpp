// Writes devices in the profile format.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/description.hpp"
#include "schema/schema.hpp"

namespace verbsmith::cli {
namespace {

using Json = nlohmann::ordered_json;
using schema::Notation;
namespace key = schema::key;

Json value_of(const schema::Field& field, const void* record) {
  switch (field.notation) {
    case Notation::number: return field.get(record);
    case Notation::mtu: return to_bytes(static_cast<Mtu>(field.get(record)));
    case Notation::flags: return schema::flag_names(field.get(record), field.names);
    default: return field.text(record);
  }
}

Json with_fields(Json object, std::span<const schema::Field> fields, const void* record) {
  for (const schema::Field& field : fields) {
    std::string path = "/" + std::string(field.key);
    std::ranges::replace(path, '.', '/');
    object[Json::json_pointer(path)] = value_of(field, record);
  }
  return object;
}

Json to_json(const PortDescription& port) {
  Json gids = Json::array();
  for (const GidDescription& gid : port.gids) {
    gids.push_back({{key::index, gid.index},
                    {key::gid, gid.address},
                    {key::type, gid.type},
                    {key::interface, gid.interface}});
  }
  Json object = with_fields(Json::object(), schema::port_fields(), &port.attributes);
  object[key::gids] = std::move(gids);
  return object;
}

Json to_json(const Description& device) {
  Json object = with_fields({{key::name, device.name}}, schema::device_fields(), &device.attributes);
  if (device.inline_limit) object[key::max_inline_data] = *device.inline_limit;
  if (device.completion_vectors > 0) object[key::num_comp_vectors] = device.completion_vectors;
  for (const PortDescription& port : device.ports) object[key::ports].push_back(to_json(port));
  if (device.mlx5) object[key::mlx5] = with_fields(Json::object(), schema::mlx5_fields(), &*device.mlx5);
  return object;
}

}  // namespace

std::string to_profile(std::span<const Description> devices) {
  Json profile = {
      {key::version, schema::version}, {key::driver, driver_name()}, {key::devices, Json::array()}};
  for (const Description& device : devices) profile[key::devices].push_back(to_json(device));
  return profile.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace verbsmith::cli
