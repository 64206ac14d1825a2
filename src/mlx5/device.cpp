#include "verbsmith/mlx5/device.hpp"

#include <algorithm>
#include <climits>
#include <cstring>

#include "mlx5/library.hpp"
#include "verbs/default_device.hpp"
#include "verbs/explain.hpp"

namespace verbsmith::mlx5 {
namespace {

void require_support(const Device& device) {
  if (!is_supported(device)) detail::throw_not_mlx5(device.name());
}

Device default_supported() {
  std::vector<Device> supported = devices();
  std::erase_if(supported, [](const Device& device) { return !is_supported(device); });
  if (supported.empty()) throw Error(ENODEV, "there is no mlx5 device" + detail::mlx5_advice());
  return detail::default_device(supported);
}

/// `ibv_fd_arr` and `mlx5dv_context_attr` of the releases after 44.
struct DescriptorArray {
  const int* descriptors;
  std::uint32_t count;
};
struct NewerContextAttributes {
  std::uint32_t flags;
  std::uint64_t comp_mask;
  const DescriptorArray* descriptors;
};

/// A libmlx5 that is newer than our headers writes past the end of their struct.
struct CapabilityRoom {
  mlx5dv_context known;
  std::array<std::byte, sizeof(NewerCapabilities)> newer;
};

CapabilityRoom query_into_room(const Context& context, Capabilities wanted) {
  require_support(context.device());
  constexpr std::uint64_t listed = (to_native(Capabilities::out_of_order_receives) << 1U) - 1;
  CapabilityRoom room{.known = {.comp_mask = to_native(wanted) & listed}};
  detail::check(driver::mlx5().query_device(context.native(), &room.known), context.native(),
                "query the mlx5 capabilities");
  return room;
}

}  // namespace

bool is_supported(const Device& device) {
  const driver::Mlx5& table = driver::mlx5();
  return table.failure.empty() && table.is_supported(device.native());
}

Context open(const Device& device, mlx5dv_context_attr attributes, std::span<const int> privileges) {
  require_support(device);
  const DescriptorArray array{privileges.data(), static_cast<std::uint32_t>(privileges.size())};
  NewerContextAttributes newer{};
  std::memcpy(&newer, &attributes, std::min(sizeof newer, sizeof attributes));
  if (!privileges.empty()) newer.descriptors = &array;
  return device.open_with([&](ibv_device* native) {
    return driver::mlx5().open_device(native, reinterpret_cast<mlx5dv_context_attr*>(&newer));
  });
}

Context open(const Device& device, mlx5dv_context_attr attributes) { return open(device, attributes, {}); }

Context open(const Device& device, OpenFlags flags) {
  return open(device, mlx5dv_context_attr{.flags = to_native(flags)});
}

Context open(std::string_view device_name, OpenFlags flags) {
  return open(device_name.empty() ? default_supported() : Device::find(device_name), flags);
}

mlx5dv_context query_device(const Context& context, Capabilities wanted) {
  return query_into_room(context, wanted).known;
}

NewerCapabilities query_newer_capabilities(const Context& context) {
  const CapabilityRoom room =
      query_into_room(context, Capabilities::dc_reads_in_flight | Capabilities::register_c0 |
                                   Capabilities::out_of_order_receives);
  constexpr std::size_t end_of_44 = offsetof(mlx5dv_context, crypto_caps) + sizeof(mlx5dv_crypto_caps);
  constexpr std::size_t alignment = alignof(NewerCapabilities);
  NewerCapabilities found;
  std::memcpy(static_cast<void*>(&found),
              reinterpret_cast<const std::byte*>(&room) + (end_of_44 + alignment - 1) / alignment * alignment,
              sizeof found);
  return found;
}

mlx5dv_port query_port(const Context& context, std::uint32_t port) {
  ibv_context* native = detail::live(context);
  mlx5dv_port found{};
  const int result = VERBSMITH_MLX5(native, _mlx5dv_query_port)(native, port, &found, sizeof found);
  if (result == 0) return found;
  throw detail::Failure(result).explained(native, "query an mlx5 port",
                                          [&] { return detail::port_problem(context, port); });
}

std::string data_direct_path(const Context& context, std::size_t max_length) {
  ibv_context* native = detail::live(context);
  std::string path(std::min<std::size_t>(max_length, PATH_MAX), '\0');
  detail::check(VERBSMITH_MLX5(native, mlx5dv_get_data_direct_sysfs_path)(native, path.data(), path.size()),
                native, "find the data-direct function");
  path.resize(std::strlen(path.c_str()));
  return path;
}

Clock::Clock(const Context& context) {
  ibv_context* native = detail::live(context);
  detail::check(VERBSMITH_MLX5(native, mlx5dv_get_clock_info)(native, &info_), native, "read the clock page");
}

std::uint32_t reserve_qp_number(const Context& context) {
  ibv_context* native = detail::live(context);
  std::uint32_t number = 0;
  detail::check(VERBSMITH_MLX5(native, mlx5dv_reserved_qpn_alloc)(native, &number), native,
                "reserve a QP number");
  return number;
}

void release_qp_number(const Context& context, std::uint32_t number) {
  ibv_context* native = detail::live(context);
  const int result = VERBSMITH_MLX5(native, mlx5dv_reserved_qpn_dealloc)(native, number);
  if (result == 0) return;
  const detail::Failure failure(result);
  throw failure.error(native, detail::format("release the QP number {}", number),
                      failure.code() == EINVAL ? "this context has not reserved it" : detail::Problem());
}

}  // namespace verbsmith::mlx5
