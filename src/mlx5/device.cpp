#include "verbsmith/mlx5/device.hpp"

#include "mlx5/library.hpp"
#include "verbs/default_device.hpp"
#include "verbs/failure.hpp"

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

}  // namespace

bool is_supported(const Device& device) {
  const driver::Mlx5& table = driver::mlx5();
  return table.failure.empty() && table.is_supported(device.native());
}

Context open(const Device& device, mlx5dv_context_attr attributes) {
  require_support(device);
  return device.open_with(
      [&](ibv_device* native) { return driver::mlx5().open_device(native, &attributes); });
}

Context open(const Device& device, OpenFlags flags) {
  return open(device, mlx5dv_context_attr{.flags = to_native(flags)});
}

Context open(std::string_view device_name, OpenFlags flags) {
  return open(device_name.empty() ? default_supported() : Device::find(device_name), flags);
}

mlx5dv_context query_device(const Context& context, Capabilities wanted) {
  require_support(context.device());
  // For any other bit, a libmlx5 newer than our headers could write past the end of the struct.
  mlx5dv_context result{.comp_mask = to_native(wanted & all_capabilities)};
  detail::check(driver::mlx5().query_device(context.native(), &result), context.native(),
                "query the mlx5 capabilities");
  return result;
}

}  // namespace verbsmith::mlx5
